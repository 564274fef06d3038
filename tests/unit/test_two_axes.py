"""A projector in its other forms: on two axes, in place of a geometry, and as a geometry again."""

import numpy as np
import pytest
import reference
import torch
from harness import COPIES, assert_same, both_ways
from scans import TABLE, error, operators, quietly, tiny, turn

import torch_tigre as tt

FLAT = tiny(nVoxel=(1, 6, 7), nDetector=(1, 11), COR=0.17)
ANGLES = turn(9, 0.3)


def learned(values, device="cpu"):
    return torch.nn.Parameter(torch.tensor(values, device=device))


@pytest.mark.parametrize("batch", [(), (1,), (2, 3)], ids=str)
def test_images_and_sinograms_have_two_axes(batch, device):
    whole = tt.Projector(FLAT, ANGLES, "Joseph")
    A, matrix = whole.as_2d(), torch.tensor(reference.joseph(FLAT, ANGLES), device=device)
    x, y = (torch.randn(*batch, *s, device=device).double() for s in ((6, 7), (9, 11)))
    assert (A.domain_shape, A.range_shape) == (A.T.range_shape, A.T.domain_shape)
    assert (A.domain_shape, A.range_shape) == ((6, 7), (9, 11))
    assert A.T.T is A
    assert error(A(x), (x.flatten(-2) @ matrix.T).view(y.shape)) < 1e-10
    for back in A.T(y), A.Atb(y, "matched"):
        assert error(back, (y.flatten(-2) @ matrix).view(x.shape)) < 1e-10
    assert error(A.Atb(y), whole.Atb(y.unsqueeze(-2)).squeeze(-3)) < 1e-12
    want = whole.fdk(y.unsqueeze(-2), filter="hann", cutoff=0.7).squeeze(-3)
    assert error(A.fdk(y, filter="hann", cutoff=0.7), want) < 1e-12
    assert error(tt.fdk(y, A, filter="hann", cutoff=0.7), want) < 1e-12


def test_it_takes_numpy_data_and_has_the_projectors_other_methods():
    whole, x = tt.Projector(FLAT, ANGLES), np.random.default_rng(0).random((6, 7))
    A, want = whole.as_2d(), tt.Ax(x[None], FLAT, ANGLES)[:, 0]
    assert isinstance(A.T(A(x)), np.ndarray)
    assert error(A[[4, 1]](x), want[[4, 1]]) < 1e-10
    assert error(tt.project_rays(x, *A.rays(), A), want) < 1e-10
    assert error(tt.project_rays(x, *A.rays([3, 50]), A), want.ravel()[[3, 50]]) < 1e-10
    assert error(tt.Ax(x[None], A.geometry())[:, 0], want) < 1e-10
    assert A.norm() == pytest.approx(np.linalg.norm(reference.siddon(FLAT, ANGLES), 2), rel=1e-4)


def test_it_follows_a_batch_of_learned_angles(device):
    angles = learned(np.stack([ANGLES, ANGLES + 0.2])[..., None])
    A = tt.Projector(FLAT, angles).as_2d().to(device)
    (parameter,), x = A.parameters(), torch.randn(2, 6, 7, device=device).double()
    with torch.no_grad():
        parameter += 0.1
    want = both_ways(lambda x: tt.Ax(x[:, None], FLAT, parameter)[..., 0, :], x, parameter)
    assert A.batch_shape == A.T.batch_shape == (2,)
    assert_same(both_ways(A, x, parameter), want, 1e-10)


@pytest.mark.parametrize("kind", [np.array, learned])
@pytest.mark.parametrize("how", COPIES)
def test_it_is_copied_with_its_transpose_and_its_subsets(how, kind):
    A = tt.Projector(FLAT, kind(ANGLES)).as_2d()
    for module in A, A.T, A[::2], A[::2].T:
        x = torch.randn(module.domain_shape)
        assert torch.equal(COPIES[how](module)(x), module(x))


@pytest.mark.parametrize("name", ["cgls", "ossart", "mlem", "fista", "asd_pocs"])
def test_the_iterative_methods_take_it(name, device):
    method, whole, seen = getattr(tt.algorithms, name), tt.Projector(FLAT, ANGLES), []
    y, start = (torch.rand(2, *s, device=device).double() for s in ((9, 11), (6, 7)))
    options = {"niter": 2, "verbose": False, "computel2": True}
    got = method(y, whole.as_2d(), init=start, callback=lambda _, x: seen.append(x), **options)
    image, residuals = method(y[:, :, None], whole, init=start[:, None], **options)
    assert_same(got, (image[:, 0], residuals), 1e-7)
    assert torch.equal(seen[-1], got[0])


def test_so_does_their_fdk():
    A, y = tt.Projector(FLAT, ANGLES), torch.rand(9, 1, 11)
    assert torch.equal(tt.algorithms.fdk(y, A), A.fdk(y))
    assert torch.equal(tt.algorithms.fdk(y[:, 0], A.as_2d()), A.fdk(y)[0])


@pytest.mark.parametrize("name", ["cone", "one row", "one slice"])
def test_a_scan_of_several_slices_or_rows_has_no_such_form(name):
    with pytest.raises(ValueError, match="as_2d needs one slice and one row"):
        tt.Projector(*TABLE[name]).as_2d()


def test_wrong_data_is_refused_in_terms_of_two_axes():
    A = tt.Projector(FLAT, ANGLES).as_2d()
    with pytest.raises(ValueError, match=r"\(\.\.\., ny, nx\).*got \(7, 6\)\. Transpose it"):
        A(torch.ones(7, 6))
    for back in A.T, A.Atb, A.fdk, lambda y: tt.algorithms.cgls(y, A, niter=1):
        with pytest.raises(ValueError, match=r"\(\.\.\., views, nu\).*got \(9, 1, 11\)"):
            back(torch.ones(9, 1, 11))
    with pytest.raises(TypeError, match="got list"):
        A([[0.0] * 7] * 6)


def test_fdk_takes_a_projector_with_its_filter_and_its_parameters(device):
    geo, angles = tiny(filter="hann"), learned(ANGLES, device)
    A, y = tt.Projector(geo, angles), torch.randn(9, 4, 7, device=device).double()
    for options in {}, {"filter": "cosine", "cutoff": 0.6}, {"parker": True, "dowang": False}:
        got, want = (
            both_ways(lambda y, s=scan, o=options: tt.fdk(y, *s, **o), y, angles)
            for scan in ((A,), (geo, angles))
        )
        assert_same(got, want, 1e-9)
    assert error(tt.fdk(y, A), tt.fdk(y, tiny(), ANGLES)) > 0.1


def test_fdks_placement_holds_for_that_call_alone(device, parts):
    A, y = tt.Projector(tiny(), ANGLES), torch.randn(9, 4, 7)
    got = tt.fdk(y, A, compute_on=device)
    assert {(part != (), place.type) for part, place in parts} == {(True, device)}
    parts.clear()
    assert error(got, A.fdk(y)) < 1e-5
    assert {(part != (), place.type) for part, place in parts} == {(False, "cpu")}


def test_a_projector_is_refused_beside_angles_and_by_the_other_functions():
    A = tt.Projector(FLAT, ANGLES)
    with pytest.raises(ValueError, match="angles must be None when geo is a Projector"):
        tt.fdk(torch.ones(9, 1, 11), A, ANGLES)
    for module in A, A.as_2d():
        with pytest.raises(TypeError, match=r"pass A\.geometry\(\)"):
            tt.Ax(torch.ones(1, 6, 7), module)


@pytest.mark.parametrize("name", TABLE)
def test_a_projector_gives_back_a_geometry_with_the_same_rays(name):
    A = tt.Projector(*TABLE[name], "interpolated")
    geo, x = A.geometry(), torch.randn(A.domain_shape, dtype=torch.float64)
    want = reference.interpolated(*TABLE[name]) @ x.numpy().ravel()
    assert isinstance(geo, tt.VectorGeometry)
    assert isinstance(geo.centre, np.ndarray)
    assert error(tt.Ax(x, geo, None, "interpolated").flatten(), want) < 1e-10


def test_that_geometry_keeps_the_filter_and_is_the_callers_to_change():
    A, y = tt.Projector(tiny(filter="hann"), ANGLES), torch.randn(9, 4, 7, dtype=torch.float64)
    geo, want = A.geometry(), A.fdk(y)
    assert error(tt.fdk(y, geo), want) < 1e-9
    geo.centre[:, 2] += 1
    assert error(quietly(tt.fdk)(y, geo), want) > 0.1
    assert torch.equal(A.fdk(y), want)
    assert error(tt.fdk(y, A.geometry()), want) < 1e-9


def test_the_geometry_of_a_learned_subset_is_current_and_has_its_graph(device):
    A = tt.Projector(tiny(), learned(np.stack([ANGLES, ANGLES + 0.2])[..., None], device))
    part = A[[6, 2, 3]]
    with torch.no_grad():
        A.angles += 0.1
    assert part.geometry().source.device.type == device
    for name, (operator, shape) in list(operators(part).items())[:2]:
        x = torch.randn(2, *shape, device=device, dtype=torch.float64)
        again = operators(tt.Projector(part.geometry()))[name][0]
        assert_same(both_ways(again, x, A.angles), both_ways(operator, x, A.angles), 1e-8)
