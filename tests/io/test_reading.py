"""What `read` does whatever the format: slicing, binning, cropping and the default volume."""

import copy

import numpy as np
import pytest
import tifffile
import torch

import torch_tigre as tt

STORED = np.random.default_rng(0).integers(100, 60000, (6, 10, 13)).astype(np.uint16)
COUNTS = STORED[:, ::-1].astype(np.float32)
ANGLES = np.linspace(0, 2 * np.pi, 6, endpoint=False)
WAVE = np.sin(np.arange(6.0))
CONE = {"DSO": 60, "DSD": 150, "dDetector": (1.5, 1.0)}
VOLUME = {"nDetector": (10, 13), "nVoxel": 8, "dVoxel": 1}
ROLLED = {**CONE, "rotDetector": (0.2, -0.1, 0.15), "offDetector": (1, -2), "COR": 0.5}
GEOMETRIES = {
    "cone": CONE,
    "parallel": {"mode": "parallel", "dDetector": (1.5, 1.0), "rotDetector": (0.2, 0, 0)},
    "rolled": ROLLED,
    "curved": {**CONE, "detector": "curved", "offDetector": (1, -2)},
    "per view": {
        **CONE,
        "DSO": 60 + WAVE,
        "DSD": 150 - WAVE,
        "COR": WAVE / 3,
        "offDetector": np.outer(WAVE, (1, -2)),
        "offOrigin": np.outer(WAVE, (0.1, 0.2, 0.3)),
        "rotDetector": np.outer(WAVE, (0.2, -0.1, 0.15)),
    },
    "vectors": ROLLED,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    tifffile.imwrite(folder / "views.tif", STORED)
    return folder


def read(folder, **options):
    return tt.io.read(folder, **{"geo": tt.Geometry(**CONE), "angles": ANGLES, **options})


def binned(array, size):
    """The means of whole squares on axes 1 and 2."""
    views, rows, columns, *rest = array.shape
    whole = array[:, : rows // size * size, : columns // size * size]
    return whole.reshape(views, rows // size, size, columns // size, size, *rest).mean((2, 4))


@pytest.mark.parametrize(
    "index",
    [
        np.s_[:],
        np.s_[-1],
        np.s_[2, 3],
        np.s_[2, 3, -4],
        np.s_[::-2, 7:1:-3, ::5],
        np.s_[..., 4],
        np.s_[1, ..., 2:],
        np.s_[:, -1],
        np.s_[[4, 0, 4]],
        np.s_[:, [5, 2]],
        np.s_[:, :, [5, 2]],
        np.s_[WAVE > 0, 2:4],
        np.s_[3:3],
        np.s_[:, 5:2],
        np.s_[2:100, -100:3],
    ],
    ids=str,
)
def test_counts_and_line_integrals_slice_like_numpy(folder, index):
    scan = read(folder, white=60000)
    np.testing.assert_array_equal(scan.counts[index], COUNTS[index], strict=True)
    if not isinstance(index, tuple):
        expected = -np.log(COUNTS[index] / 60000)
        np.testing.assert_allclose(scan.line_integrals(index, mend=False), expected, atol=1e-5)


@pytest.mark.parametrize("index", [6, (0, 10), (0, 0, 13), (0, 0, 0, 0), None, 1.5])
def test_a_bad_index_is_an_index_error(folder, index):
    with pytest.raises(IndexError):
        read(folder).counts[index]


def pixel_centres(geo, angles):
    """(views, rows, columns, 3), and the source or the rays' direction in each view."""
    vectors = tt.Projector(geo, angles).geometry()
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in vectors.nDetector)
    centre, u, v = (np.asarray(getattr(vectors, n))[:, None, None] for n in ("centre", "u", "v"))
    ends = vectors.direction if vectors.source is None else vectors.source
    return centre + columns[:, None] * u + rows[:, None, None] * v, np.asarray(ends)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize(
    "options",
    [
        {"bin": 3},
        {"rows": slice(1, 6), "columns": slice(-9, None), "views": [4, 1, 2]},
        {"bin": 2, "rows": slice(3, None), "columns": slice(8), "views": slice(1, None, 3)},
        {"rows": slice(7, 8), "views": WAVE > 0.9},
    ],
    ids=["binned", "cropped", "both", "one row"],
)
def test_every_pixel_keeps_its_counts_and_its_ray(folder, name, options):
    geo, angles = tt.Geometry(**GEOMETRIES[name], **VOLUME), ANGLES
    if name == "vectors":
        geo, angles = tt.VectorGeometry.from_geometry(geo, angles), None
    before, white = copy.deepcopy(vars(geo)), 60000 + 100 * np.arange(6)
    scan = read(folder, geo=geo, angles=angles, white=white, **options)
    np.testing.assert_equal(vars(geo), before)

    views, size = options.get("views", slice(None)), options.get("bin", 1)
    kept = views, options.get("rows", slice(None)), options.get("columns", slice(None))
    counts = binned(COUNTS[kept], size)
    np.testing.assert_allclose(scan.counts, counts, rtol=1e-6)
    expected = -np.log(counts / white[views, None, None])
    np.testing.assert_allclose(scan.line_integrals(mend=False), expected, atol=1e-5)

    if name == "curved":  # The mean of a few directions on an arc is that of its middle.
        directions = binned(tt.Projector(geo, angles).rays()[1].numpy()[kept], size)
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        got = tt.Projector(scan.geo, scan.angles).rays()[1]
        np.testing.assert_allclose(got, directions, atol=1e-5)
        return
    (centres, ends), (got, got_ends) = (
        pixel_centres(geo, angles),
        pixel_centres(scan.geo, scan.angles),
    )
    np.testing.assert_allclose(got_ends, ends[views], atol=1e-9)
    error = got - binned(centres[kept], size)
    if name == "parallel":  # A pixel may lie anywhere along its ray.
        error = np.cross(error, got_ends[:, None, None])
    np.testing.assert_allclose(error, 0, atol=1e-9)


def test_the_default_volume_has_a_voxel_for_each_pixel_at_the_axis(folder):
    geo = read(folder).geo
    assert tuple(geo.nVoxel) == (10, 13, 13)
    np.testing.assert_allclose(geo.dVoxel, (0.6, 0.4, 0.4))
    geo = read(folder, bin=2, rows=slice(6, 10), columns=slice(12)).geo
    assert tuple(geo.nVoxel) == (2, 6, 6)
    np.testing.assert_allclose(geo.dVoxel, (1.2, 0.8, 0.8))
    np.testing.assert_allclose(geo.offOrigin, (3 * 0.6, 0, 0))  # Those rows are 3 above the middle.


@pytest.mark.parametrize("shift", [{"offDetector": (0, 4)}, {"COR": -2}])
def test_the_default_volume_holds_the_long_side_of_a_half_fan(folder, shift):
    geo = read(folder, geo=tt.Geometry(DSO=60, DSD=120, dDetector=1, **shift)).geo
    assert tuple(geo.nVoxel) == (10, 21, 21)


def test_vectors_get_the_default_volume_of_the_same_scan(folder):
    full = tt.VectorGeometry.from_geometry(tt.Geometry(**CONE, **VOLUME), ANGLES)
    geo = tt.VectorGeometry(source=full.source, centre=full.centre, u=full.u, v=full.v)
    geo = read(folder, geo=geo, angles=None).geo
    assert tuple(geo.nVoxel) == (10, 13, 13)
    np.testing.assert_allclose(geo.dVoxel, (0.6, 0.4, 0.4))


def test_a_panel_on_its_side_gets_the_volume_that_it_sees(folder):
    full = tt.VectorGeometry.from_geometry(tt.Geometry(**CONE, **VOLUME), ANGLES)
    geo = tt.VectorGeometry(source=full.source, centre=full.centre, u=full.v, v=-full.u)
    geo = read(folder, geo=geo, angles=None).geo
    assert tuple(geo.nVoxel) == (13, 10, 10)
    np.testing.assert_allclose(geo.dVoxel, (0.6, 0.4, 0.4))


def test_an_axis_beyond_the_panel_only_doubles_the_default_volume(folder):
    geo = read(folder, geo=tt.Geometry(mode="parallel", dDetector=1, offDetector=(0, 1e4))).geo
    assert tuple(geo.nVoxel) == (10, 27, 27)


@pytest.mark.parametrize("geo", ["cone", CONE])
def test_what_is_no_geometry_is_refused(folder, geo):
    with pytest.raises(TypeError, match="geo must be a Geometry"):
        read(folder, geo=geo)


def test_the_users_volume_is_kept(folder):
    geo = read(folder, geo=tt.Geometry(**CONE, offOrigin=(2, 0, 1))).geo
    assert tuple(geo.offOrigin) == (2, 0, 1)
    geo = read(folder, geo=tt.Geometry(**CONE, **VOLUME), bin=2).geo
    assert tt.Projector(geo, ANGLES).domain_shape == (8, 8, 8)


@pytest.mark.parametrize(
    ("angles", "views"),
    [
        (np.append(ANGLES, 2 * np.pi), 6),
        (ANGLES[:5], 5),
        (np.pad(ANGLES, 3, "edge"), 6),
        (torch.tensor(ANGLES), 6),
    ],
    ids=["one more", "one less", "with the flats' angles", "tensor"],
)
def test_angles_are_matched_to_the_images(folder, angles, views):
    scan = read(folder, angles=angles)
    np.testing.assert_array_equal(scan.angles, ANGLES[:views])
    np.testing.assert_array_equal(scan.counts, COUNTS[:views])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bin": 0}, "bin must be a whole number"),
        ({"bin": 1.5}, "bin must be a whole number"),
        ({"bin": 11}, "rows must .* at least 11"),
        ({"rows": 3}, "rows must be a slice"),
        ({"rows": slice(4, 4)}, "rows must be a slice"),
        ({"columns": slice(0, 8, 2)}, "columns must be a slice without a step"),
        ({"white": -1}, "white must be a positive"),
        ({"white": [1, 2]}, "one for each of the 6 views"),
        ({"angles": ANGLES[:3]}, "each of the 6 images"),
        ({"angles": None}, "Pass angles="),
        ({"geo": None}, "Pass geo="),
        ({"geo": tt.Geometry(**CONE, nDetector=(13, 10))}, r"nDetector must be .* \(10, 13\)"),
        ({"geo": tt.Geometry(dDetector=1)}, "DSO"),
        ({"rows": slice(1.5, 4)}, "rows must be a slice"),
        ({"angles": ANGLES * np.nan}, "angles must be finite"),
        ({"geo": tt.Geometry(**CONE, COR=np.ones(9))}, "COR"),
        ({"geo": tt.Geometry(**CONE, COR=np.ones(4))}, "COR"),
        ({"geo": tt.Geometry(**CONE, offDetector=3)}, "offDetector"),
        ({"geo": tt.Geometry(**CONE, dVoxel=1)}, "nVoxel"),
    ],
)
def test_a_bad_argument_is_named(folder, options, message):
    with pytest.raises(ValueError, match=message):
        read(folder, **options)
