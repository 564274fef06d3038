"""Workers project NumPy volumes for a DataParallel network, and fdk runs between the epochs."""

import sys

import numpy as np
import torch
from scans import cone, error, turn

import torch_tigre as tt


class Scans(torch.utils.data.Dataset):
    def __init__(self):
        self.geo, self.angles = cone(), turn(12)
        self.A = tt.Projector(self.geo, self.angles)
        self.volumes = np.random.default_rng(0).random((8, 16, 24, 32), np.float32)

    def __len__(self):
        return len(self.volumes)

    def __getitem__(self, index):
        x = self.volumes[index]
        y = tt.Ax(x, self.geo, self.angles)
        if torch.utils.data.get_worker_info():
            assert error(self.A(torch.from_numpy(x)), y) == 0  # so both ran on the CPU
        return x, y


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
    optimiser = torch.optim.SGD(network.parameters(), 0.5)
    loader = torch.utils.data.DataLoader(
        data,
        batch_size=2,
        num_workers=workers,
        multiprocessing_context=method,
        persistent_workers=method == "spawn",  # forked ones start anew, from a parent on the GPU
        timeout=120,
    )
    held, scan, losses = torch.arange(99.0, device=device), data[0][1], []
    want = data.A.fdk(torch.from_numpy(scan))
    for _ in range(2):
        for x, y in loader:
            x, y = x.to(device), y.to(device)
            assert error(y, data.A(x)) < 1e-4
            loss = torch.nn.functional.mse_loss(network(y), x)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        assert error(tt.fdk(scan, data.geo, data.angles), want) < 1e-4
    assert held.tolist() == list(range(99))
    assert losses[-1] < 0.5 * losses[0], losses
    print("trained for", len(losses), "steps")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
