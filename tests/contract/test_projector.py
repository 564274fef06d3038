"""What a `Projector` has beyond the functions."""

import dataclasses

import numpy as np
import pytest
import reference
import torch
from scans import ANYWHERE, PROJECTION_TYPES, TABLE, cone, error, fan, turn

import torch_tigre as tt
from torch_tigre._backends import cpu, cuda
from torch_tigre._geometry.reading import read_scan
from torch_tigre._models import MODELS


@pytest.mark.parametrize("model", PROJECTION_TYPES)
def test_methods_are_the_functions(model, device):
    geo, angles = TABLE["offsets"]
    A = tt.Projector(geo, angles, model)
    assert (A.domain_shape, A.range_shape) == ((3, 4, 5), (5, 4, 7))
    assert (A.T.range_shape, A.T.domain_shape) == ((3, 4, 5), (5, 4, 7))
    assert A.T.T is A
    x, y = torch.randn(A.domain_shape, device=device), torch.randn(A.range_shape, device=device)
    assert error(A(x), tt.Ax(x, geo, angles, model)) < 1e-6
    assert error(A.T(y), tt.Atb(y, geo, angles, "matched", projection_type=model)) < 1e-6
    assert error(A.Atb(y), tt.Atb(y, geo, angles)) < 1e-6
    assert error(A.fdk(y, filter="hann"), tt.fdk(y, geo, angles, filter="hann")) < 1e-6


@pytest.mark.parametrize(
    ("index", "views"),
    [
        (slice(1, None, 2), [1, 3]),
        ([4, 0, 4], [4, 0, 4]),
        (-1, [4]),
        (np.array([True, False, False, True, False]), [0, 3]),
        (torch.tensor([2]), [2]),
    ],
)
def test_indexing_picks_views(index, views, device):
    A = tt.Projector(*TABLE["per view"], "interpolated")
    x = torch.randn(A.domain_shape, device=device)
    assert error(A[index](x), A(x)[views]) < 1e-6


@pytest.mark.parametrize("index", [5, slice(0), [[0, 1]]])
def test_an_index_that_picks_no_list_of_views(index):
    with pytest.raises(IndexError):
        tt.Projector(*TABLE["cone"])[index]


def test_norm_is_the_largest_singular_value(device):
    want = np.linalg.norm(reference.siddon(*TABLE["offsets"]), 2)
    assert tt.Projector(*TABLE["offsets"]).norm(device=device) == pytest.approx(want, rel=1e-4)


@ANYWHERE
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("geo", "for_rays", "for_voxels"),
    [
        (tt.geometry_default(), ["upright", "oblique"], ["upright"]),
        (cone(COR=2, offDetector=(3, 4), offOrigin=(1, 2, 3)), ["upright", "oblique"], ["upright"]),
        (cone(rotDetector=(0.01, 0, 0)), ["oblique"], ["oblique"]),
        (cone(mode="parallel"), ["oblique"], ["upright"]),
        (fan(), ["planar"], ["planar"]),
        (tt.geometry("parallel", (8, 9, 10)), ["planar"], ["planar"]),
        (cone(DSO=10), [], []),
        (cone(detector="curved"), ["upright", "oblique"], ["upright"]),
        (fan(detector="curved"), ["planar"], ["planar"]),
    ],
)
def test_common_scans_get_the_tuned_kernels(geo, for_rays, for_voxels, model):
    """A model gets the first of the listed families that has code for it."""
    suitable = for_rays if model.follows_rays else for_voxels
    want = next((cuda.TUNED[name] for name in suitable if name in model.tuned), None)
    family = cuda.family_of(read_scan(geo, turn(12)), model, torch.float32, 49 << 10)
    assert family is want


def test_an_unknown_model_is_an_error(device):
    (geo, angles), x = TABLE["cone"], torch.ones(3, 4, 5, device=device)
    y, ray = torch.ones(5, 4, 7, device=device), torch.ones(1, 3, device=device)
    for call in (
        lambda: tt.Projector(geo, angles, "unknown"),
        lambda: tt.Ax(x, geo, angles, "unknown"),
        lambda: tt.Atb(y, geo, angles, "matched", projection_type="unknown"),
        lambda: tt.project_rays(x, -ray, ray, geo, projection_type="unknown"),
    ):
        with pytest.raises(ValueError, match=r"projection_type.*Siddon.*unknown"):
            call()


def test_a_model_that_the_cpu_back_end_was_built_without_is_an_error():
    scan, model = read_scan(*TABLE["cone"]), dataclasses.replace(MODELS["Siddon"], name="unknown")
    x, y = torch.ones(scan.volume_shape), torch.ones(scan.projection_shape)
    with pytest.raises(RuntimeError, match="out of date: reinstall"):
        cpu.run(scan, model, False, x, y, None)
    with pytest.raises(RuntimeError, match="out of date: reinstall"):
        cpu.pose_gradient(scan, model, x, y, None)
