"""Geometry as people write it."""

import copy
import types

import numpy as np
import pytest
import torch
from scans import OPERATORS, cone, error, operators, tiny, turn

import torch_tigre as tt
from torch_tigre.errors import ScanWarning

FIELDS = {
    "DSO": 20,
    "DSD": 40,
    "COR": 1,
    "nVoxel": [3, 4, 5],
    "dVoxel": [2, 1, 1],
    "nDetector": [4, 7],
    "dDetector": [3, 2],
    "offOrigin": [0, 1, -1],
    "offDetector": [1, -2],
}
ANGLES = [1, 2, 4]
X = torch.arange(60.0).view(3, 4, 5).sin()


def each(convert):
    return lambda value: [convert(v) for v in value] if isinstance(value, list) else convert(value)


STYLES = {
    "floats": each(float),
    "tuples": lambda value: tuple(value) if isinstance(value, list) else value,
    "numpy scalars": each(np.float32),
    "0-d arrays": each(np.array),
    "arrays": np.array,
    "int16 arrays": lambda value: np.array(value, np.int16),
    "rows": lambda value: np.array(value).reshape(1, -1) if value != ANGLES else value,
    "tensors": torch.tensor,
    "bfloat16 tensors": lambda value: torch.tensor(value, dtype=torch.bfloat16),
    "0-d tensors": each(torch.tensor),
}


@pytest.mark.parametrize("holder", [tt.Geometry, types.SimpleNamespace])
@pytest.mark.parametrize("style", STYLES)
def test_any_kind_of_number_and_the_object_is_unchanged(style, holder):
    geo = holder(**{name: STYLES[style](value) for name, value in FIELDS.items()})
    before, identities = repr(vars(geo)), [id(value) for value in vars(geo).values()]
    want = tt.Ax(X, tt.Geometry(**FIELDS), ANGLES)
    assert torch.equal(tt.Ax(X, geo, STYLES[style](ANGLES)), want)
    assert (repr(vars(geo)), [id(value) for value in vars(geo).values()]) == (before, identities)


@pytest.mark.gpu
def test_fields_on_the_gpu():
    geo = tt.Geometry(**{k: torch.tensor(v, device="cuda") for k, v in FIELDS.items()})
    want = tt.Ax(X, tt.Geometry(**FIELDS), ANGLES)
    assert torch.equal(tt.Ax(X, geo, torch.tensor(ANGLES, device="cuda")), want)


def test_a_subclass_that_skips_init():
    class Scanner(tt.Geometry):
        DSD = 40

        def __init__(self):
            self.DSO = 20
            self.nVoxel, self.sVoxel = np.array([3, 4, 5]), np.array([6, 4, 5])
            self.dVoxel = self.sVoxel / self.nVoxel
            self.nDetector, self.sDetector = np.array([4, 7]), np.array([12, 14])

    plain = tt.Geometry(**FIELDS | {"COR": 0, "offOrigin": 0, "offDetector": None})
    assert torch.equal(tt.Ax(X, Scanner(), ANGLES), tt.Ax(X, plain, ANGLES))
    assert Scanner().dDetector.tolist() == [3, 2]


def test_an_unset_field_is_derived_and_not_stored():
    geo = tt.Geometry(nVoxel=(2, 4, 8), dVoxel=0.5)
    assert geo.sVoxel.tolist() == [1, 2, 4]
    geo.nVoxel[0] = 6
    assert geo.sVoxel.tolist() == [3, 2, 4]
    with pytest.raises(ValueError, match="read-only"):
        geo.sVoxel[0] = 1
    assert tt.Geometry(sVoxel=(1, 2, 4), dVoxel=0.5).nVoxel.tolist() == [2, 4, 8]


@pytest.mark.parametrize("offset", [[1, -2, 0], [[1, -2, 0]] * 3])
def test_off_detector_with_a_third_zero_and_no_mode(offset):
    geo = tt.Geometry(**FIELDS | {"offDetector": offset})
    assert geo.mode is None
    assert torch.equal(tt.Ax(X, geo, ANGLES), tt.Ax(X, tt.Geometry(**FIELDS, mode="cone"), ANGLES))


@pytest.mark.parametrize("views", [1, 2, 3])
def test_each_view_equals_its_own_call(views, device):
    rng = np.random.default_rng(views)
    shapes = {"DSO": (), "COR": (), "offOrigin": (3,), "offDetector": (2,)}
    fields = {name: rng.uniform(-1, 1, (views, *shape)) for name, shape in shapes.items()}
    fields["DSO"] += 20
    angles, x = rng.uniform(0, 6, views), X.to(device)
    y = tt.Ax(x, tiny(**fields), angles)
    for i in range(views):
        alone = tiny(**{name: value[i] for name, value in fields.items()})
        assert error(y[i], tt.Ax(x, alone, angles[i])[0]) < 1e-6


def test_one_euler_triple_is_not_three_views():
    three = tt.Ax(X, tiny(), [0.25, 0.0, 0.5])
    one = tt.Ax(X, tiny(), [[0.25, 0.0, 0.5]])
    assert (len(three), len(one)) == (3, 1)
    assert error(one, tt.Ax(X, tiny(), [0.75])) < 1e-6


def test_float32_sizes_that_only_nearly_agree():
    single = {"nDetector": (1, 500), "dDetector": (0.139, 0.139), "sDetector": (0.139, 69.5)}
    geo = tiny(**{name: np.float32(value) for name, value in single.items()})
    assert tt.Projector(geo, [0]).range_shape == (1, 1, 500)
    geo.sDetector[1] = 70
    with pytest.raises(
        ValueError, match=r"nDetector \* dDetector must equal sDetector.*500.*0.13.*70"
    ):
        tt.Projector(geo, [0])


@pytest.mark.parametrize("model", ["Siddon", "interpolated"])
@pytest.mark.parametrize("unit", [1e-3, 1e3, 1e-9])
def test_the_unit_only_scales_the_result(unit, model, device):
    lengths = {"DSO": 200, "DSD": 400, "dVoxel": 1, "dDetector": 2, "COR": 0.3}
    A = tt.Projector(cone(**lengths), turn(12), model)
    scaled = tt.Projector(cone(**{k: v * unit for k, v in lengths.items()}), turn(12), model)
    for name, power in zip(OPERATORS, (1, 1, 0, -1), strict=True):
        operator, shape = operators(A)[name]
        x = torch.randn(shape, device=device)
        assert error(operators(scaled)[name][0](x), operator(x).double() * unit**power) < 1e-5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"DSO": [20] * 5}, r"DSO must be given once or for each of the 8 views.*\(5,\)"),
        ({"offOrigin": (0, np.nan, 0)}, r"offOrigin must be finite; got \[0.0, nan, 0.0\]"),
        ({"COR": [0] * 7 + [np.inf]}, "COR must be finite; got inf at index 7"),
        (
            {"offOrigin": np.ones((3, 8))},
            r"offOrigin must.*\(8, 3\); got shape \(3, 8\). Transpose",
        ),
        ({"offDetector": 2}, r"offDetector must.*\(2,\) or \(8, 2\); got shape \(\)"),
        ({"offDetector": (1, 2, 3)}, r"offDetector must be \(v, u\), or \(v, u, 0\).*3.0"),
        ({"nVoxel": 31.5}, r"nVoxel must hold whole numbers.*31.5"),
        ({"nVoxel": (1, 1, 2**21)}, "nVoxel must hold whole numbers of at most 1048576"),
        ({"nVoxel": (4, 5)}, r"nVoxel must be one number, or 3 as \(z, y, x\); got \[4.0, 5.0\]"),
        ({"dVoxel": (1, -1, 1)}, r"dVoxel must be positive.*-1"),
        ({"dDetector": None}, "needs nDetector, and dDetector or sDetector; got nDetector only"),
        ({"DSD": None}, "cone beam needs DSD"),
        ({"DSO": -3}, "DSO must be positive in a cone beam; got -3"),
        ({"DSO": "20"}, "DSO must be a real number or an array of them; got '20'"),
        ({"accuracy": 1e-5}, "accuracy must be.*at least 0.01; got 1e-05"),
        ({"rotDetector": (0, np.pi / 2, 0)}, "rotDetector must leave the panel facing the source"),
        ({"mode": "paralel"}, "mode must be one of.*got 'paralel'. Did you mean 'parallel'"),
        ({"detector": "curve"}, "detector must be one of.*Did you mean 'curved'"),
        ({"detector": "curved", "mode": "parallel"}, "centred on a source; got a parallel beam"),
        ({"detector": "curved", "nDetector": (4, 200)}, "may span 160°.*got 200 of 0.93°"),
        ({"offorigin": 1}, "no field 'offorigin'.*Did you mean 'offOrigin'"),
    ],
)
def test_a_bad_field_is_named_with_its_rule_and_value(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tt.Ax(X, tiny(**changes), turn(8))


Y = torch.ones(8, 4, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, a: tt.Ax(X, g, a, "sidon"), "projection_type must be one of.*got 'sidon'"),
        (lambda g, a: tt.Atb(Y, g, a, "exact"), "backprojection_type must be one of.*'exact'"),
        (lambda g, a: tt.Atb(Y, g, a, projection_type="Siddon"), "no effect.*'matched'"),
        (lambda g, a: tt.fdk(Y, g, a, filter="han"), "filter must be one of.*got 'han'"),
        (lambda g, a: tt.fdk(Y, g, a, filter=Y), r"window of shape \(length,\).*\(8, 4, 7\)"),
        (lambda g, a: tt.fdk(Y, g, a, cutoff=2), "cutoff must be a fraction.*got 2"),
        (lambda g, a: tt.fdk(Y, g, a, parker="no"), "parker must be True, False.*got 'no'"),
        (lambda g, a: tt.fdk(Y, g, a, filtr="hann"), "filtr"),
        (lambda g, a: tt.Ax(X.mT, g, a), r"\(\.\.\., 3, 4, 5\) for this scan; got \(3, 5, 4\)"),
        (lambda g, a: tt.Atb(Y[1:], g, a), r"\(\.\.\., 8, 4, 7\) for this scan; got \(7, 4, 7\)"),
        (lambda g, a: tt.Ax(X * 1j, g, a), "must be real; got torch.complex64"),
        (lambda g, a: tt.Ax(X.numpy() * 1j, g, a), "must be real numbers; got complex64"),
        (lambda g, a: tt.Ax(X.to_sparse(), g, a), "must be a dense tensor"),
        (lambda g, a: tt.Ax(X.tolist(), g, a), "must be a torch tensor.*got list"),
        (lambda g, a: tt.Ax(X.numpy(), g, a, gpuids="0"), "gpuids must be.*got '0'"),
        (lambda g, a: tt.Ax(X, a, g), "geometry comes before the angles"),
        (lambda g, a: tt.Ax(X, g, []), r"angles must have shape.*got \(0,\)"),
        (lambda g, a: tt.Ax(X, g, np.zeros((3, 8))), r"got \(3, 8\). Transpose"),
        (lambda g, a: tt.Ax(X, g, [0, np.nan]), "angles must be finite"),
    ],
)
def test_a_bad_argument_is_named_with_its_rule_and_value(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tiny(), turn(8))


@pytest.mark.parametrize(
    "angles",
    [
        np.arange(360),
        np.linspace(0, 180, 77),
        np.linspace(0, 360, 7, endpoint=False),
        np.arange(-25, 26, 2.5),
        np.arange(720) / 2 + np.random.default_rng(0).normal(0, 0.01, 720),
    ],
)
def test_degrees_warn_at_every_call(angles):
    for _ in range(2):
        with pytest.warns(ScanWarning, match="looks like degrees") as record:
            tt.Projector(tiny(), angles)
        assert record[0].filename == __file__


@pytest.mark.parametrize(
    "angles",
    [np.arange(3600) * np.pi / 180, np.linspace(0, 8 * np.pi, 50), np.arange(150) * 1.94161],
    ids=["ten turns", "four sparse turns", "golden angle"],
)
def test_long_scans_in_radians_do_not_warn(angles, recwarn):
    tt.Projector(tiny(), angles)
    assert not recwarn.list


def test_swapped_distances_warn():
    with pytest.warns(ScanWarning, match="swapped"):
        tt.Projector(tiny(DSO=40, DSD=20, dDetector=0.5), [0])


def test_functions_see_changes_and_a_projector_does_not():
    geo, angles = tiny(), turn(5)
    A, first = tt.Projector(geo, angles), tt.Ax(X, geo, angles)
    geo.DSO = 30
    assert torch.equal(tt.Ax(X, geo, angles), tt.Ax(X, tiny(DSO=30), angles))
    geo.offOrigin[0] = 0.5
    angles[0] = 1
    moved = tiny(DSO=30, offOrigin=(0.5, 0, 0))
    assert torch.equal(tt.Ax(X, geo, angles), tt.Ax(X, moved, angles.copy()))
    assert error(tt.Ax(X, geo, angles), first) > 0.1
    assert torch.equal(A(X), first)


@pytest.mark.parametrize(
    ("geo", "voxels", "voxel_size", "pixels", "pixel_size"),
    [
        (tt.geometry_default(), (512,) * 3, (0.5,) * 3, (512, 512), (0.8, 0.8)),
        (tt.geometry_default(high_resolution=False), (64,) * 3, (4,) * 3, (128, 128), (3.2, 3.2)),
        (tt.geometry("cone", (8, 16, 32), True), (8, 16, 32), (32, 16, 8), (16, 32), (0.8, 0.8)),
        (tt.geometry("parallel", np.array([2, 5, 9])), (2, 5, 9), (1, 1, 1), (2, 9), (1, 1)),
        (tt.geometry("fan", high_resolution=False), (1, 64, 64), (0.5, 4, 4), (1, 128), (3.2, 3.2)),
    ],
)
def test_presets_are_tigres(geo, voxels, voxel_size, pixels, pixel_size):
    assert (tuple(geo.nVoxel), tuple(geo.dVoxel)) == (voxels, voxel_size)
    assert (tuple(geo.nDetector), tuple(geo.dDetector)) == (pixels, pixel_size)
    assert geo.mode == "parallel" or (geo.DSO, geo.DSD) == (1000, 1536)
    finer = copy.deepcopy(geo)
    finer.nVoxel = finer.nVoxel * 2
    finer.dVoxel = finer.sVoxel / finer.nVoxel
    assert tt.Projector(finer, [0]).domain_shape == tuple(2 * n for n in voxels)


def test_a_field_in_the_wrong_case_warns_unless_the_real_one_is_set():
    geo = cone()
    geo.cor = 2
    with pytest.warns(ScanWarning, match=r"geo\.cor is no field.*geo\.COR"):
        tt.Projector(geo, turn(3))
    geo.COR = geo.cor
    tt.Projector(geo, turn(3))


def test_a_count_of_views_in_place_of_the_angles_warns():
    with pytest.warns(ScanWarning, match=r"one view, at 30 radians.*linspace"):
        tt.Projector(cone(), 30)


def test_a_projector_in_place_of_the_geometry_is_named():
    with pytest.raises(TypeError, match=r"got a Projector\. Call A\(x\)"):
        tt.Ax(torch.ones(16, 24, 32), tt.Projector(cone(), turn(3)))
