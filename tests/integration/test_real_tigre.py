"""Beside a real TIGRE in one process, where one is installed."""

import numpy as np
import pytest
import torch
from harness import Network, assert_same, both_ways, small
from scans import cone, error, turn

import torch_tigre as tt

# TIGRE ends the process if half of the GPU's memory is in use, so keep clear of the large tests.
pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("large")]
ANGLES = turn(20, 0.1).astype(np.float32)


@pytest.fixture
def tigre():
    pytest.importorskip("tigre.algorithms")
    return pytest.importorskip("tigre")


def blob(shape):
    """Smooth, off centre, and near zero at the faces."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    return np.exp(-9 * ((z - 0.1) ** 2 + (y + 0.15) ** 2 + (x - 0.2) ** 2)).astype(np.float32)


def assert_agree(tigre, ours, theirs):
    """Each library projects, and each takes back the other's NumPy array."""
    x = blob(theirs.nVoxel)
    our_y, their_y = tt.Ax(x, ours, ANGLES), tigre.Ax(x, theirs, ANGLES, "Siddon")
    assert (type(our_y), our_y.dtype) == (np.ndarray, np.float32)
    assert error(our_y, their_y) < 2e-3
    their_x = tigre.Atb(our_y, theirs, ANGLES, "FDK")
    assert error(tt.Atb(their_y, ours, ANGLES), their_x) < 5e-3
    return our_y, their_y


def test_its_geometry_in_our_operators(tigre):
    geo = tigre.geometry_default(high_resolution=False)
    our_y, their_y = assert_agree(tigre, geo, geo)
    assert error(tt.fdk(their_y, geo, ANGLES), tigre.algorithms.fdk(our_y, geo, ANGLES)) < 5e-3


@pytest.mark.parametrize(
    "geo",
    [
        cone(),
        cone(dVoxel=(1.2, 0.7, 1), offOrigin=(0.4, -1, 0.7), offDetector=(1.1, -2, 0)),
        cone(DSO=np.linspace(190, 210, len(ANGLES))),
        cone(mode="parallel", DSO=None, DSD=None, nDetector=(16, 44), dDetector=1),
    ],
    ids=["cone", "offsets", "per view", "parallel"],
)
def test_our_geometry_in_its_operators(geo, tigre):
    assert_agree(tigre, geo, geo.to_tigre())


def test_torch_goes_on_after_its_operators(tigre):
    network, x = Network(small()).cuda(), torch.randn(4, 6, 8, device="cuda")
    before = [t.cpu() for t in both_ways(network, x, network.weight)]
    geo = cone().to_tigre()
    tigre.algorithms.fdk(tigre.Ax(blob(geo.nVoxel), geo, ANGLES), geo, ANGLES)
    assert_same(both_ways(network, x, network.weight), before, 1e-6)
