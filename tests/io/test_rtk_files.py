"""RTK's geometry files, and the MetaImages beside them."""

import multiprocessing
import pickle
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from container_files import (
    COLUMNS,
    PHANTOM,
    ROWS,
    RTK_ORIGIN,
    RTK_PITCH,
    VIEWS,
    error_of,
    rtk_integrals,
    success_or_message,
    write_metaimage,
    write_rtk,
    write_rtk_geometry,
)
from hypothesis import given
from hypothesis import strategies as st
from real_scans import real_file

import torch_tigre as tt


def rays_fit(scan):
    """Whether the phantom's exact integrals along the scan's rays are the scan's data."""
    return torch.allclose(PHANTOM.projections(scan.geo), scan.line_integrals(mend=False), atol=1e-4)


def has_the_views(scan):
    return np.array_equal(scan.counts, rtk_integrals())


@pytest.mark.parametrize("parallel", [False, True], ids=["cone", "parallel"])
def test_the_volume_is_the_phantom_and_no_mirror_image(tmp_path, parallel):
    write_rtk(tmp_path, parallel=parallel)
    scan = tt.io.read(tmp_path)
    assert (scan.format, scan.unit, scan.is_logged, scan.angles) == ("RTK", "mm", True, None)
    assert rays_fit(scan)
    assert error_of(scan) < 0.25  # The few, coarse pixels blur its edges.
    for axis in range(3):
        assert error_of(scan, PHANTOM.volume(scan.geo, samples=2).flip(axis)) > 0.33


def test_the_real_scan_matches_rtks_own_fdk():
    folder = real_file("scans/rtk")
    pixels = (folder / "rtk_fdk.mha").read_bytes().partition(b"LOCAL\n")[2]
    want = torch.frombuffer(bytearray(zlib.decompress(pixels)), dtype=torch.float32)
    scan = tt.io.read(folder)
    scan.geo.nVoxel, scan.geo.dVoxel = (40, 32, 48), 4
    got = tt.fdk(scan.line_integrals(mend=False), scan.geo).flatten()
    inside = want > want.max() / 4
    assert (got - want)[inside].norm() < 0.018 * want[inside].norm()


@pytest.mark.parametrize("name", ["views 1.mha", "vués 1.mhd"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">u2", "<i2"])
def test_every_way_to_store_the_pixels(tmp_path, name, compressed, dtype):
    images = (1000 * rtk_integrals()).astype(dtype)
    write_rtk(tmp_path, images, name, compressed=compressed)
    scan = tt.io.read(tmp_path / name, rows=slice(3, 20), views=[35, 2, 3])
    assert scan.is_logged == ("f" in dtype)
    np.testing.assert_array_equal(scan.counts, images[[35, 2, 3], 3:20])


@pytest.mark.parametrize("size", [7, -1])
def test_bytes_before_the_pixels_are_skipped(tmp_path, size):
    geometry = write_rtk(tmp_path, name="views.mhd", HeaderSize=size)
    (tmp_path / "views.raw").write_bytes(b"seven b" + rtk_integrals().tobytes())
    assert has_the_views(tt.io.read(geometry))


def test_a_header_as_people_edit_it(tmp_path):
    geometry, header = write_rtk(tmp_path, name="views.mhd"), tmp_path / "views.mhd"
    text = header.read_text().replace("Offset", "Position").lower().replace(" = ", "\t=  ")
    header.write_bytes(text.replace("\n", " \r\n\r\n").encode("utf-8-sig"))
    assert rays_fit(tt.io.read(geometry))


def test_a_direction_within_the_panel_is_applied(tmp_path):
    """The stored rows run up the panel's columns, and follow each other from right to left."""
    (du, dv), (left, bottom) = RTK_PITCH, RTK_ORIGIN
    fields = {
        "TransformMatrix": "0 1 0 -1 0 0 0 0 1",
        "ElementSpacing": f"{dv} {du} 1",
        "Offset": f"{left + (COLUMNS - 1) * du} {bottom} 0",
    }
    images = rtk_integrals().swapaxes(1, 2)[:, ::-1]
    assert rays_fit(tt.io.read(write_rtk(tmp_path, images, **fields)))


def test_the_projections_are_picked_by_their_number_of_views(tmp_path):
    geometry = write_rtk(tmp_path)
    write_metaimage(tmp_path / "a volume.mha", np.zeros((VIEWS + 1, 3, 3), "f4"))
    (tmp_path / "broken.mha").write_text("NDims = 2")
    (tmp_path / "other.xml").write_text("<settings/>")
    assert has_the_views(tt.io.read(tmp_path))
    write_metaimage(tmp_path / "noisy.mha", rtk_integrals() + 1)
    with pytest.raises(ValueError, match=r"noisy\.mha and projections\.mha do"):
        tt.io.read(geometry)
    assert has_the_views(tt.io.read(tmp_path / "projections.mha"))
    assert has_the_views(tt.io.read(geometry.rename(tmp_path / "projections.xml")))


@pytest.mark.parametrize("views", [VIEWS - 1, VIEWS + 1])
def test_one_view_too_many_is_left_out(tmp_path, views):
    scan = tt.io.read(write_rtk_geometry(write_rtk(tmp_path), views))
    assert len(scan.counts) == min(views, VIEWS)
    assert rays_fit(scan)
    assert "the last is unused" in scan.notes[0]


def test_missing_files_are_named(tmp_path):
    geometry = write_rtk(tmp_path, name="views.mhd")
    (tmp_path / "views.raw").unlink()
    scan = tt.io.read(geometry)
    assert scan.counts.shape == (VIEWS, ROWS, COLUMNS)
    with pytest.raises(FileNotFoundError, match=r"views\.raw, which is missing"):
        scan.line_integrals(mend=False)
    geometry.unlink()
    with pytest.raises(FileNotFoundError, match=r"no \.xml file of RTK's"):
        tt.io.read(tmp_path / "views.mhd")
    (tmp_path / "views.mhd").unlink()
    with pytest.raises(FileNotFoundError, match=r"has 36 views, but no \.mha .* panel's size"):
        tt.io.read(write_rtk_geometry(geometry))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"DimSize": "99999 99999 36"}, "claims 36 views of 99999 × 99999"),
        ({"DimSize": "30000 30000 36", "compressed": True}, "is truncated"),
        ({"DimSize": "30 21 36", "compressed": True}, "it holds more"),
        ({"DimSize": "30 23 36", "compressed": True}, "it holds fewer"),
        ({"DimSize": "30 22 12"}, r"has 36 views, .* projections\.mha has 12"),
        ({"CompressedData": True}, "cannot be inflated"),
        ({"NDims": 2}, "NDims in .* must be 3"),
        ({"ElementNumberOfChannels": 3}, "ElementNumberOfChannels"),
        ({"ElementType": "MET_STRING"}, "got 'MET_STRING'"),
        ({"BinaryData": False}, "BinaryData in"),
        ({"ElementDataFile": "LIST"}, "the name of one file"),
        ({"ElementDataFile": "view%03d.raw 1 36 1"}, "the name of one file"),
        ({"ElementSpacing": "0,75 0,9 1"}, "3 finite numbers; got '0,75 0,9 1'"),
        ({"ElementSpacing": "1 1e17 1"}, "describe no scan"),
        ({"TransformMatrix": "1 0 0 0 0 1 0 1 0"}, "TransformMatrix in .* the panel's plane"),
    ],
)
def test_a_bad_header_is_refused_by_name(tmp_path, fields, message):
    geometry = write_rtk(tmp_path, **fields)
    with pytest.raises(ValueError, match=message):
        tt.io.read(geometry).counts[0]


@pytest.mark.parametrize(
    "fields", [{}, {"compressed": True}, {"compressed": True, "CompressedDataSize": None}]
)
def test_truncated_pixels_are_refused(tmp_path, fields):
    geometry, images = write_rtk(tmp_path, **fields), tmp_path / "projections.mha"
    images.write_bytes(images.read_bytes()[:-2])
    with pytest.raises(ValueError, match=r"projections\.mha is truncated"):
        tt.io.read(geometry).counts[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ProjectionOffsetX", "RadiusCylindricalDetector", "got a cylindrical one"),
        ('version="3"', 'version="1"', "version 2 or 3"),
        ("</RTKThreeDCircularGeometry>", "", "well-formed XML"),
        ("Matrix", "Other", "view 0 has 0"),
        ("<Matrix>", "<Matrix> 1", "Matrix of view 0 in .* must be 12 numbers"),
        ("-60.0\n", "0\n", "describe no scan"),
    ],
)
def test_a_bad_geometry_is_refused_by_name(tmp_path, old, new, message):
    geometry = write_rtk(tmp_path)
    geometry.write_text(geometry.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        tt.io.read(tmp_path)


def test_collimation_is_noted(tmp_path):
    jaw = "<CollimationUInf>5</CollimationUInf>"
    scan = tt.io.read(write_rtk_geometry(write_rtk(tmp_path), extra=jaw))
    assert "collimation, which is not applied" in scan.notes[-1]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_large_file_takes_little_memory(tmp_path, compressed):
    geometry = write_rtk(tmp_path, np.zeros((VIEWS, 512, 512), "u2"), compressed=compressed)
    scan = tt.io.read(geometry)
    tracemalloc.start()
    try:
        assert not scan.counts[-1, :8].any()
        assert tracemalloc.get_traced_memory()[1] < 5 << 20  # of 18 MiB
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_compressed_scan_goes_to_threads_pickles_and_forks(tmp_path):
    scan = tt.io.read(write_rtk(tmp_path, compressed=True))
    picks = np.random.default_rng(0).integers(VIEWS, size=(16, 5))
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(scan.counts.__getitem__, picks))
    np.testing.assert_array_equal(got, rtk_integrals()[picks])
    assert has_the_views(pickle.loads(pickle.dumps(scan)))
    (tmp_path / "projections.mha").unlink()  # A forked child has the pixels that were inflated.
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(has_the_views(scan)), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert answers.get()


_WORDS = st.sampled_from(
    ["0", "1", "-1", "3", "36", "0.5", "1e-320", "1e17", "1e999", "nan", "True"]
)
_VALUES = st.one_of(
    st.binary(max_size=8).map(lambda text: text.decode("latin-1")),
    *(st.lists(_WORDS, min_size=n, max_size=n).map(" ".join) for n in (1, 3, 9)),
)
_KEYS = st.sampled_from(
    [
        *("NDims", "DimSize", "ElementType", "ElementSpacing", "Offset", "TransformMatrix"),
        *("HeaderSize", "CompressedData", "CompressedDataSize", "ElementDataFile"),
    ]
)


@given(fields=st.dictionaries(_KEYS, _VALUES, max_size=2), compressed=st.booleans())
def test_any_header_gives_a_scan_or_a_message(tmp_path_factory, fields, compressed):
    folder = tmp_path_factory.mktemp("fuzz")
    geometry = write_rtk(folder, np.ones((VIEWS, 2, 3), "f4"), compressed=compressed, **fields)
    with success_or_message(folder):
        scan = tt.io.read(geometry)
        assert scan.counts[0].shape == tuple(scan.geo.nDetector)


@given(
    name=st.sampled_from(["geometry.xml", "projections.mha"]),
    place=st.integers(0, 700),
    removed=st.sampled_from([0, 1, 4, 10**6]),
    added=st.binary(max_size=3) | _WORDS.map(str.encode),
)
def test_any_damage_gives_a_scan_or_a_message(tmp_path_factory, name, place, removed, added):
    folder = tmp_path_factory.mktemp("fuzz")
    geometry = write_rtk(folder, np.ones((VIEWS, 2, 3), "f4"), compressed=True)
    whole = (folder / name).read_bytes()
    place %= len(whole)
    (folder / name).write_bytes(whole[:place] + added + whole[place + removed :])
    with success_or_message(folder):
        scan = tt.io.read(geometry)
        assert scan.counts[0].shape == tuple(scan.geo.nDetector)
