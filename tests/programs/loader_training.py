"""Workers project NumPy volumes for a DataParallel network, and fdk runs between the epochs.

It is the script of CERN/TIGRE#509, on TIGRE's own names with only the import changed.
"""

import sys

import numpy as np
import torch
from scans import error, turn

import torch_tigre as tigre
import torch_tigre.algorithms as algs
from torch_tigre.utilities import CTnoise, gpu, sample_loader


class Scans(torch.utils.data.Dataset):
    def __init__(self):
        self.geo, self.angles = tigre.geometry_default(high_resolution=False), turn(24)
        self.gpuids = gpu.GpuIds()
        self.gpuids.devices = [0]
        self.A = tigre.Projector(self.geo, self.angles)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        x = sample_loader.load_head_phantom(self.geo.nVoxel) * (1 + index / 100)
        y = tigre.Ax(x, self.geo, self.angles, gpuids=self.gpuids)
        if torch.utils.data.get_worker_info():
            assert error(self.A(torch.from_numpy(x)), y) == 0  # so both ran on the CPU
        return x, y, CTnoise.add(y, Poisson=1e5, Gaussian=np.array([0, 10]))


class Scaled(torch.nn.Module):
    def __init__(self, A):
        super().__init__()
        self.A, self.gain = A, torch.nn.Parameter(torch.zeros(1))

    def forward(self, y):
        return self.A.fdk(self.gain * y)


def main(device, method, workers):
    data = Scans()
    network = Scaled(data.A).to(device)
    if device == "cuda":
        network = torch.nn.DataParallel(network, [0, 1 % torch.cuda.device_count()])
    optimiser = torch.optim.SGD(network.parameters(), 5)
    loader = torch.utils.data.DataLoader(
        data,
        batch_size=2,
        num_workers=workers,
        multiprocessing_context=method,
        persistent_workers=method == "spawn",  # forked ones start anew, from a parent on the GPU
        timeout=120,
    )
    held, scan, losses = torch.arange(99.0, device=device), data[0][2], []
    want = data.A.fdk(torch.from_numpy(scan))
    for _ in range(2):
        for batch in loader:
            x, y, noisy = (part.to(device) for part in batch)
            assert error(y, data.A(x)) < 1e-4
            assert 0 < error(noisy, y) < 0.05
            loss = torch.nn.functional.mse_loss(network(noisy), x)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        image = algs.fdk(scan, data.geo, data.angles, gpuids=data.gpuids)
        assert error(image, want) < 1e-4
    assert held.tolist() == list(range(99))
    assert losses[-1] < 0.5 * losses[0], losses
    print("trained for", len(losses), "steps")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
