"""Some views of a projector behave as it does, follow it, and cost only their own share."""

import tracemalloc

import numpy as np
import pytest
import torch
from harness import COPIES, assert_same, both_ways, saved_bytes
from scans import error, fan, tiny, turn

import torch_tigre as tt

ANGLES = turn(8, 0.21) + np.random.default_rng(0).uniform(-0.1, 0.1, 8)


def learned(values, device="cpu"):
    return torch.nn.Parameter(torch.tensor(values, device=device))


class Scaled(tt.Projector):
    """A scanner whose projections are `gain` times the line integrals."""

    def __init__(self, geo, angles, gain):
        super().__init__(geo, angles)
        self.gain = gain

    def forward(self, x):
        return self.gain * super().forward(x)

    def Atb(self, y, *arguments, **keywords):
        return super().Atb(self.gain * y, *arguments, **keywords)


@pytest.fixture(params=["fixed", "tensor", "learned"])
def angles(request, device):
    kinds = {"tensor": torch.tensor(ANGLES, device=device), "learned": learned(ANGLES, device)}
    return kinds.get(request.param, ANGLES)


@pytest.mark.parametrize(
    "views", [slice(1, None, 3), slice(None, None, -2), [5, 0, 5], -1, ANGLES > 3], ids=str
)
def test_a_subset_keeps_a_subclasss_behaviour(views, angles, device):
    part, x = Scaled(tiny(), angles, 3)[views], torch.randn(3, 4, 5, device=device).double()
    plain = tt.Projector(tiny(), np.atleast_1d(ANGLES[views]))
    assert type(part) is Scaled
    assert error(part(x), 3 * plain(x)) < 1e-10
    assert error(part.T(plain(x)), 3 * plain.T(plain(x))) < 1e-10
    assert error(part[:1](x), 3 * plain(x)[:1]) < 1e-10


@pytest.mark.parametrize("index", [np.s_[1:4, ...], np.s_[..., 1:4], np.s_[[1, 2, 3],]], ids=str)
def test_an_index_may_be_written_as_numpy_allows(index):
    x = torch.randn(3, 4, 5)
    assert error(tt.Projector(tiny(), ANGLES)[index](x), tt.Ax(x, tiny(), ANGLES[1:4])) < 1e-6


class Weighted(Scaled):
    """Its gain is one number a view."""

    def __getitem__(self, views):
        part = super().__getitem__(views)
        part.gain = self.gain[views]
        return part


def test_a_forward_without_its_transpose_gets_a_warning():
    class Doubled(tt.Projector):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.warns(UserWarning, match="Doubled has its own forward, but Projector's transpose"):
        tt.algorithms.cgls(torch.rand(8, 4, 7), Doubled(tiny(), ANGLES), niter=1, verbose=False)


def test_what_cannot_follow_a_subclass_says_so():
    A = Weighted(tiny(), np.stack([ANGLES, -ANGLES])[..., None], torch.rand(8, 1, 1))
    y = A(torch.rand(3, 4, 5))
    with pytest.raises(ValueError, match=r"Weighted.__getitem__ cannot follow"):
        tt.algorithms.ossart(y, A, niter=1, OrderStrategy="angularDistance")
    with pytest.warns(UserWarning, match=r"without Weighted.forward"):
        tt.algorithms.sirt(y, A, niter=0, init="multigrid", verbose=False)
    with pytest.raises(TypeError, match="got a Linear without domain_shape"):
        tt.algorithms.cgls(y, torch.nn.Linear(2, 2), niter=1)


@pytest.mark.parametrize("shape", [(3, 1), (8, 1), (2, 4, 1)], ids=str)
def test_shapes_and_subsets_follow_a_parameter_that_is_replaced(shape, device):
    A, x = tt.Projector(tiny(), learned(ANGLES[:5], device)), torch.randn(3, 4, 5, device=device)
    angles = ANGLES[: np.prod(shape)].reshape(shape)
    A.angles = learned(angles, device)
    assert (A.batch_shape, A.range_shape) == (shape[:-2], (shape[-2], 4, 7))
    for last in A[-1], COPIES["pickle"](A[-1]):
        assert error(last(x), tt.Ax(x, tiny(), angles[..., -1:, :])) < 1e-4


@pytest.mark.parametrize("how", ["deepcopy", "pickle"])
def test_so_does_its_copy(how, angles, device):
    part, x = Scaled(tiny(), angles, 3)[1:][[4, 0]], torch.randn(3, 4, 5, device=device)
    assert error(COPIES[how](part)(x), 3 * tt.Ax(x, tiny(), ANGLES[[5, 1]])) < 1e-4


def test_ossart_uses_the_subclass_for_each_subset(angles, device):
    y = tt.Ax(torch.rand(3, 4, 5, device=device).double(), tiny(), ANGLES)
    options = {"niter": 2, "blocksize": 3, "verbose": False}
    got = tt.algorithms.ossart(3 * y, Scaled(tiny(), angles, 3), **options)
    assert error(got, tt.algorithms.ossart(y, tiny(), ANGLES, **options)) < 1e-8


def test_a_subclasss_own_parameter_is_shared_with_its_subsets(angles, device):
    A = Scaled(tiny(), angles, learned(3.0, device))
    part, x = A[::2], torch.rand(3, 4, 5, device=device)
    assert set(part.parameters()) == set(A.parameters())
    (gradient,) = torch.autograd.grad(part(x).sum(), A.gain)
    assert error(gradient, tt.Ax(x, tiny(), ANGLES[::2]).sum()) < 1e-5


@pytest.mark.parametrize("batch", [(), (2,)], ids=["one scan", "two scans"])
def test_subsets_of_subsets_follow_learned_angles(batch, device):
    A = tt.Projector(tiny(), learned(ANGLES[:, None] + np.zeros((*batch, 1, 1)), device))
    x = torch.randn(3, 4, 5, device=device, dtype=torch.float64)
    parts = {
        (3, 7): A[1:][2::4],
        (6, 2): A[::2][[3, 1]],
        (0, 0): A[[4, 0, 0]][1:],
        (4,): A[::-1][3],
    }
    with torch.no_grad():
        A.angles += torch.rand_like(A.angles)
    for views, part in parts.items():
        want = both_ways(lambda x, views=views: A(x)[..., views, :, :], x, A.angles)
        assert (part.batch_shape, part.range_shape) == (batch, (len(views), 4, 7))
        assert_same(both_ways(part, x, A.angles), want, 1e-9)


def test_the_order_by_angular_distance_is_that_of_the_present_angles(device):
    now, y = ANGLES[[0, 2, 1, 5, 7, 3, 4, 6]], torch.rand(8, 4, 7, device=device).double()
    A = tt.Projector(tiny(), learned(ANGLES, device))
    options = {"niter": 1, "OrderStrategy": "angularDistance", "verbose": False}
    tt.algorithms.sart(y, A, **options)
    A.load_state_dict({"angles": torch.tensor(now)})
    want = tt.algorithms.sart(y, tiny(), now, **options)
    assert error(tt.algorithms.sart(y, A, **options), want) < 1e-8
    assert error(tt.algorithms.sart(y, tiny(), now, 1, verbose=False), want) > 0.01


def small_fan(views, kind, device="cpu"):
    geo = fan(nVoxel=(1, 8, 8), nDetector=(1, 12), dDetector=2)
    if kind == "vectors":
        geo = tt.VectorGeometry.from_geometry(geo, turn(views))
        geo.source = learned(geo.source, device)
        return tt.Projector(geo)
    return tt.Projector(geo, learned(turn(views), device) if kind == "angles" else turn(views))


@pytest.mark.parametrize("kind", ["angles", "vectors"])
def test_a_sart_sweep_of_a_learned_scan_keeps_memory_in_proportion_to_its_views(kind, device):
    def kept(views):
        A, y = small_fan(views, kind, device), torch.rand(views, 1, 12, device=device)
        return saved_bytes(lambda: tt.algorithms.sart(y, A, niter=1, verbose=False))

    assert 0 < kept(96) < 4.4 * kept(24)


@pytest.mark.parametrize("kind", ["fixed", "angles", "vectors"])
@pytest.mark.parametrize("views", [slice(7, 10), [9, 2, 5]], ids=["slice", "list"])
def test_a_few_views_of_a_long_scan_allocate_little(views, kind):
    A, x = small_fan(50_000, kind), torch.rand(1, 8, 8)
    A[:3].T(A[:3](x))
    tracemalloc.start()
    try:
        part = A[views]
        kept = saved_bytes(lambda: part.T(part(x)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200_000  # one number a view of the whole would take twice that
    assert kept < 20_000 + sum(parameter.nbytes for parameter in A.parameters())


@pytest.mark.parametrize(
    "angles",
    [
        np.broadcast_to(0.0, 30_000_000),
        np.broadcast_to(np.float32(0), (30_000_000, 3)),
        torch.zeros(1).expand(30_000_000),
        torch.zeros(1, requires_grad=True).expand(30_000_000),
        range(30_000_000),
    ],
    ids=["float64", "Euler", "tensor", "learned", "range"],
)
def test_too_many_views_are_refused_before_they_are_converted(angles):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"4194304 views.*30000000"):
            tt.Projector(tiny(), angles)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
