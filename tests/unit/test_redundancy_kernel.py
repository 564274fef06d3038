"""The kernel for FDK's redundancy weights, against the rules that a fixed scan follows."""

import contextlib
import ctypes

import numpy as np
import pytest
import torch
from recording import GPUS, Launch, check, launching_with
from scans import turn

from torch_tigre._analytic import redundancy_kernel
from torch_tigre._analytic.coverage import Coverage

FAN = np.linspace(-0.2, 0.2, 11)[None]

# A block of one thread needs no barriers, so a loop over the blocks can stand for a launch.
_AS_A_LOOP = """
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define __syncthreads()
struct { unsigned x; } blockIdx, blockDim = {1}, threadIdx = {0};
%s
extern "C" void launch(int blocks, double* views, double* fan, double* out, int a, int b, int c) {
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) redundancy(views, fan, out, a, b, c);
}
"""


@pytest.fixture
def shares(device, compiled):
    """The kernel's result for arrays: from a GPU, or else from its source compiled for the host."""
    library = compiled(_AS_A_LOOP % redundancy_kernel.SOURCE.text({})) if device == "cpu" else None

    def on_the_host(*arguments):
        launch = Launch(*arguments)
        check(launch, GPUS["T4"])
        addresses = (ctypes.c_void_p(tensor.data_ptr()) for tensor in launch.arguments[:3])
        library.launch(launch.blocks, *addresses, *map(int, launch.arguments[3:]))

    def run(angles, parker):
        source = 50 * np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)
        isocentre = np.broadcast_to([1.0, -2.0, 3.0], source.shape)
        vectors = np.concatenate([source + isocentre, *[0 * source] * 4, isocentre], -1)
        tensors = (torch.tensor(array, device=device) for array in (vectors, FAN))
        with launching_with(on_the_host) if library else contextlib.nullcontext():
            return redundancy_kernel.shares(*tensors, parker).numpy(force=True)

    return run


def arcs(views):
    """Full turns, short scans and narrow arcs: even, repeated, shuffled, random and broken."""
    random, found = np.random.default_rng(views), []
    for part in 1, 2, 0.93, 0.8, 0.6, 0.5, 0.3, 0:
        even = part * turn(views) + random.uniform(-7, 7)
        repeated = even[np.arange(views) // 3 * 3] + random.uniform(0, 1e-5, views)
        scattered = part * random.uniform(-np.pi, np.pi, (3, views))
        strays, dropped = even.copy(), np.linspace(0, 0.8 * part, views) * 2 * np.pi
        strays[:3] = random.uniform(-7, 7, 3)[:views]
        dropped[views // 8 :] += 0.25  # a narrow hole, and a wide one
        dropped[views // 4 :] += 0.5
        found += even, -even, repeated, random.permutation(even), *scattered, strays, dropped
    return np.reshape(found, (8, -1, views))


@pytest.mark.parametrize("parker", [None, True, False])
def test_it_gives_the_weights_of_a_fixed_scan(parker, shares):
    for views in 1, 2, 3, 4, 17, 60, 300:
        angles = arcs(views)
        want = Coverage(False, angles, FAN, FAN[:, [0, -1]], parker, False).shares()
        got = shares(angles, parker)
        np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), atol=1e-10)


def test_the_most_views_share_half_a_turn_equally(shares):
    views = redundancy_kernel.SOURCE.tiles["MOST_VIEWS"]
    np.testing.assert_allclose(shares(turn(views, 0.4), None), np.full((views, 11), np.pi / views))


@pytest.mark.parametrize("view", [0, 5])
def test_an_angle_of_nan_spoils_no_other_scan(view, shares):
    angles = np.stack([turn(9), turn(9)])
    angles[0, view] = np.nan
    np.testing.assert_allclose(shares(angles, None)[1], np.full((9, 11), np.pi / 9))
