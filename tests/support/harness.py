"""A network, a comparison and a subprocess runner, for the tests of living with torch."""

import copy
import io
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scans import OPERATORS, PROJECTION_TYPES, cone, error, fan, turn

import torch_tigre as tt

TESTS = Path(__file__).parents[1]
PROGRAMS = TESTS / "programs"
STORED = TESTS / "data" / "stored"


def small(start=0.1):
    """Small, but with the shape of a real scan, so that a GPU uses the tuned kernels."""
    return tt.Projector(cone(nVoxel=(4, 6, 8), nDetector=(6, 10)), turn(8, start))


class Network(torch.nn.Module):
    """Volumes to volumes through `A`, `A.T` and `A.fdk`, so their gradients reach the weights."""

    def __init__(self, A, learn_filter=False):
        super().__init__()
        self.A = A
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, A.domain_shape[-1]))
        self.window = torch.nn.Parameter(torch.linspace(1, 0.3, 5)) if learn_filter else None

    def forward(self, x):
        y = self.A(x * self.weight)
        return self.A.T(y) / 100 + self.A.fdk(y, filter=self.window)


def both_ways(function, x, *parameters):
    """The output, and the gradients of half its square."""
    x = x.detach().requires_grad_()
    y = function(x)
    return y.detach(), *torch.autograd.grad(y, (x, *parameters), y.detach())


def assert_same(got, want, tolerance=1e-4):
    for first, second in zip(got, want, strict=True):
        assert second.any()
        assert error(first, second) < tolerance


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "torch.save": lambda value: saved_and_loaded(value, weights_only=True),
}


def saved_bytes(function):
    """The size of all the distinct storages that autograd keeps for a function's backward pass."""
    storages = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function()
    return sum(storage.nbytes() for storage in storages.values())


def least(call):
    """The cap that the refusal of one byte asks for."""
    with pytest.raises(ValueError, match=r"max_memory must be at least \d+ bytes.*got 1\.") as info:
        call(1)
    return int(re.search(r"\d+", str(info.value))[0])


def run_python(*arguments, timeout=240):
    """What a fresh Python printed. If it overruns, it is ended with all that it started."""
    paths = [
        str(TESTS / "support"),
        str(TESTS.parent / "examples"),
        str(Path(tt.__file__).parents[1]),
    ]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([*paths, *filter(None, [os.environ.get("PYTHONPATH")])]),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, output
    return output


# Between them they reach every family of CUDA kernels.
FAMILIES = {
    "cone": cone(),
    "fan": fan(),
    "rolled": cone(rotDetector=(0.1, 0, 0)),
    "parallel": cone(mode="parallel", nDetector=(16, 44), dDetector=1),
}
CALLS = [
    *((name, "Siddon") for name in OPERATORS),
    *((name, model) for name in ("A", "A.T") for model in PROJECTION_TYPES[1:]),
]
