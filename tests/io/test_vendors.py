"""Nikon's, SkyScan's and Waygate's folders, as they really come."""

import re
import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from real_scans import real_file
from scanner_files import (
    DSD,
    DSO,
    PHANTOM,
    VENDORS,
    WHITE,
    refusals_naming,
    write_nikon,
    write_skyscan,
    write_waygate,
)

import torch_tigre as tt

SMALL = {"views": 6, "rows": 6, "columns": 8}
every_vendor = pytest.mark.parametrize("vendor", VENDORS)


def edit(path, change):
    path.write_bytes(change(path.read_bytes().decode("latin-1")).encode("latin-1"))


def set_key(path, key, value):
    """Change the first key of this name, or remove it if `value` is None."""
    line = "" if value is None else f"{key}={value}\r\n"
    assert f"\n{key}=".encode() in path.read_bytes()
    edit(path, lambda text: re.sub(f"(?m)^{re.escape(key)}=.*\n", lambda _: line, text, count=1))


def assert_reads_as_written(path, written):
    """The data are the phantom's, and so are its projections in the geometry that was read."""
    scan = tt.io.read(path)
    np.testing.assert_allclose(scan.line_integrals(mend=False), written.line_integrals, atol=1e-4)
    projected = PHANTOM.projections(scan.geo, scan.angles)
    np.testing.assert_allclose(projected, written.line_integrals, atol=1e-4)
    return scan


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_nikon, {"roll": 0.03}),
        (write_nikon, {"roll": 0.03, "old": True}),
        (write_skyscan, {"degrees": 200}),
        (write_skyscan, {"direction": "CW"}),
        (write_waygate, {"roll": 0.03}),
    ],
)
def test_a_folder_its_metadata_and_an_image_all_give_the_scan(tmp_path, write, options):
    written = write(tmp_path, "a [b]* 5% µm 1", axis=0.7, **SMALL, **options)
    for path in (tmp_path, str(written.path), written.images[2]):
        scan = assert_reads_as_written(path, written)
    assert (scan.path, scan.unit) == (written.path, "mm")
    assert any("unconfirmed" in note for note in scan.notes)


@every_vendor
def test_the_volume_is_no_mirror_image(tmp_path, vendor):
    written = VENDORS[vendor](tmp_path, axis=1.5)
    scan = tt.io.read(tmp_path)
    # The densest ball is 2 mm above the orbit, so it darkens the top of each file.
    image = tifffile.imread(written.images[0]).astype(float)
    assert image[:12].mean() < image[12:].mean()
    volume = tt.fdk(scan.line_integrals(mend=False), scan.geo, scan.angles).numpy()
    truth = PHANTOM.volume(written.geo, samples=2).numpy()
    assert np.linalg.norm(volume - truth) < 0.25 * np.linalg.norm(truth)
    for axis in range(3):
        assert np.linalg.norm(np.flip(volume, axis) - truth) > 0.45 * np.linalg.norm(truth)


@every_vendor
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\r\n", "\n"),
        lambda text: text.encode("latin-1").upper().decode("latin-1"),
        str.lower,
        lambda text: text.replace("=", " =   ").replace("\r\n", " \t\r\n  "),
        lambda text: "\xef\xbb\xbf" + text,
        lambda text: text.replace(
            "]\r\n", "]\r\nNote=\x85 50% \xb0\r\n[of it\r\n====\r\nNote=\r\n"
        ),
    ],
    ids=["LF", "upper case", "lower case", "padded", "marked", "commented"],
)
def test_text_may_be_spelt_in_other_ways(tmp_path, vendor, change):
    written = VENDORS[vendor](tmp_path, axis=1, **SMALL)
    for path in tmp_path.iterdir():
        if path not in written.images:
            edit(path, change)
    assert_reads_as_written(tmp_path, written)


@every_vendor
def test_names_may_be_in_upper_case_and_numbers_unpadded(tmp_path, vendor):
    written = VENDORS[vendor](tmp_path, **{**SMALL, "views": 12})
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / re.sub("0+(?=[0-9]+\\.)", "", path.name, count=1).upper())
    assert_reads_as_written(tmp_path, written)


@every_vendor
def test_other_files_in_the_folder_are_passed_over(tmp_path, vendor):
    written = VENDORS[vendor](tmp_path, **SMALL)
    stem = written.path.stem
    for name in (
        f"{stem}_arc.tif",
        f"{stem}_Dark_500.tif",
        "flat.tif",
        "volume.tif",
        f"{stem}01.tif",
    ):
        tifffile.imwrite(tmp_path / name, np.zeros((2, 2, 3), np.uint8))
    for name in ("volume.tif.json", "volume.tif.png", ".volume.partial", f"._{written.path.name}"):
        (tmp_path / name).write_bytes(b"\0\xff")
    (tmp_path / "build.log").write_text("[Acquisition]\nstarted=1\n[INFO] done")
    shutil.copy(written.path, written.path.with_stem(f"{stem}_rec"))
    assert assert_reads_as_written(tmp_path, written).path == written.path


@every_vendor
def test_one_image_more_than_stated_is_left_out(tmp_path, vendor):
    written = VENDORS[vendor](tmp_path, **SMALL)
    last = written.images[-1]
    names = [last.with_stem(last.stem[:-1] + str(int(last.stem[-1]) + k)) for k in (1, 2)]
    shutil.copy(last, names[0])
    assert "last image is unused" in " ".join(assert_reads_as_written(tmp_path, written).notes)
    shutil.copy(last, names[1])
    with pytest.raises(ValueError, match="states 6 views, but there are 8 images"):
        tt.io.read(tmp_path)


@every_vendor
@pytest.mark.parametrize("view", [0, 3, 5])
def test_a_missing_image_is_named(tmp_path, vendor, view):
    written = VENDORS[vendor](tmp_path, **SMALL)
    written.images[view].unlink()
    if (vendor, view) == ("skyscan", 5):  # Some of its models state one file more than they write.
        scan = tt.io.read(tmp_path)
        np.testing.assert_allclose(scan.angles, written.angles[:5])
        assert "last angle is unused" in " ".join(scan.notes)
        return
    neighbour = written.images[view - 1 if view else 1].name
    with pytest.raises(FileNotFoundError, match=f"(?=.*missing).*{neighbour}"):
        tt.io.read(tmp_path)


@every_vendor
def test_metadata_alone_gives_the_geometry(tmp_path, vendor):
    for path in VENDORS[vendor](tmp_path, **SMALL).images:
        path.unlink()
    scan = tt.io.read(tmp_path)
    assert (scan.counts.shape, scan.geo.DSO, scan.geo.DSD) == ((6, 6, 8), DSO, DSD)
    with pytest.raises(FileNotFoundError, match="no TIFF named 'part"):
        scan.line_integrals(mend=False)


@pytest.mark.parametrize(("vendor", "other"), [*((v, v) for v in VENDORS), ("nikon", "skyscan")])
def test_two_scans_in_a_folder_are_both_named(tmp_path, vendor, other):
    first = VENDORS[vendor](tmp_path, "part1", **SMALL)
    second = VENDORS[other](tmp_path, "part10", axis=1, **SMALL)
    with pytest.raises(ValueError, match=f"(?=.*{first.path.name}).*{second.path.name}"):
        tt.io.read(tmp_path)
    assert_reads_as_written(first.path, first)
    assert_reads_as_written(second.images[0], second)


def test_a_lone_scan_in_a_subfolder_is_found(tmp_path):
    assert_reads_as_written(tmp_path, write_waygate(tmp_path / "inner", **SMALL))


@pytest.mark.parametrize(
    ("vendor", "key", "value", "message"),
    [
        ("nikon", "SrcToObject", None, r"SrcToObject in \[XTekCT\] .* missing"),
        ("nikon", "SrcToDetector", 30, "at least SrcToObject, which is 60; got 30"),
        ("nikon", "DetectorPixelSizeX", "0,2", "DetectorPixelSizeX .* point .* got '0,2'"),
        ("nikon", "WhiteLevel", -5, "WhiteLevel .* positive .* got '-5'"),
        ("nikon", "Projections", 6.5, "whole number; got '6.5'"),
        ("nikon", "Projections", 10**9, "claims 1000000000 views"),
        ("nikon", "DetectorPixelsX", 9, "6 rows and 9 columns .* it has 6 and 8"),
        ("nikon", "Units", "inch", "must be mm; got 'inch'"),
        ("nikon", "AngularStep", 0, "without rotation"),
        ("nikon", "ObjectTilt", 30, "laminography"),
        ("skyscan", "Image Pixel Size (um)", "nan", "Image Pixel Size .* got 'nan'"),
        ("skyscan", "Number Of Rows", 10**6, "of 1000000 × 8"),
        ("skyscan", "Rotation Direction", "up", "CC or CW; got 'up'"),
        ("skyscan", "Number of connected scans", 3, "multi-height"),
        ("skyscan", "Number Of Horizontal Offset Positions", 2, "stitched"),
        ("skyscan", "Camera Offset", "ON", "stitched"),
        ("skyscan", "Scanning Trajectory", "SPIRAL", "spiral"),
        ("waygate", "FOD", "inf", r"FOD in \[Geometry\] .* got 'inf'"),
        ("waygate", "DimX", 10**6, "of 6 × 1000000"),
        ("waygate", "Active", 1, "multi-height"),
        ("waygate", "NumTiles", 2, "stitched"),
        ("waygate", "NoRotation", 1, "without rotation"),
    ],
)
def test_a_bad_or_unsupported_value_is_named(tmp_path, vendor, key, value, message):
    path = VENDORS[vendor](tmp_path, **SMALL).path
    set_key(path, key, value)
    with pytest.raises(ValueError, match=f"(?=.*{path.name}).*{message}"):
        tt.io.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("a.xtekhelixct", ValueError, "helical"),
        ("a.xtekct", ValueError, r"keys under \[XTekCT\]"),
        ("a.log", ValueError, r"keys under \[Acquisition\]"),
        ("a.pcr", FileNotFoundError, "needs the .pca"),
        ("a.txrm", ValueError, "a file that ends in .xtekct"),
    ],
)
def test_a_file_of_another_kind_is_refused(tmp_path, name, error, message):
    (tmp_path / name).write_text("hello")
    with pytest.raises(error, match=message):
        tt.io.read(tmp_path / name)


def test_nikons_centre_may_be_in_a_reconstructions_copy(tmp_path):
    written = write_nikon(tmp_path, axis=2, old=True, **SMALL)
    shutil.copy(written.path, tmp_path / "part_recon.xtekct")
    write_nikon(tmp_path, axis=2, old=True, stated=False, **SMALL)
    assert "part_recon" in " ".join(assert_reads_as_written(tmp_path, written).notes)


def test_nikons_images_may_be_in_a_subfolder(tmp_path):
    written = write_nikon(tmp_path / "views", **SMALL)
    set_key(written.path.rename(tmp_path / "part.xtekct"), "InputFolderName", r"D:\scans\views")
    assert_reads_as_written(tmp_path, written)


def test_nikons_table_of_angles_is_used_only_if_it_is_switched_on(tmp_path):
    written = write_nikon(tmp_path, **SMALL)
    degrees = [0, 10, 30, 70, 150, 310, 360]
    rows = "".join(f"{k}:\t{angle}\n" for k, angle in enumerate(degrees, 1))
    (tmp_path / "part.ang").write_text("View Angle\n" + rows)
    assert_reads_as_written(tmp_path, written)
    set_key(written.path, "AngleFile_Use", True)
    np.testing.assert_allclose(tt.io.read(tmp_path).angles, np.deg2rad(degrees[:6]))


@pytest.mark.parametrize(
    ("vendor", "key", "value", "offset"),
    [
        ("nikon", "DetectorOffsetX", 3, (0, -3)),
        ("nikon", "DetectorOffsetY", 3, (3, 0)),
        ("skyscan", "Optical Axis (line)", 1, (6, 0)),  # 1.5 rows of 4 mm under the middle
        ("waygate", "cy", 1, (-6, 0)),  # 1.5 rows above it
        ("waygate", "cx", 4.5, (0, -4)),
    ],
)
def test_the_panels_offset_has_the_documented_sign(tmp_path, vendor, key, value, offset):
    set_key(VENDORS[vendor](tmp_path, **SMALL).path, key, value)
    np.testing.assert_allclose(tt.io.read(tmp_path).geo.offDetector, offset)


def test_one_height_of_a_connected_skyscan_scan_is_read_by_its_own_log(tmp_path):
    parts = [write_skyscan(tmp_path, f"bone~0{k}", axis=k, **SMALL) for k in range(2)]
    for part in parts:
        set_key(part.path, "Number of connected scans", 2)
    shutil.copy(parts[0].path, tmp_path / "bone.log")
    with pytest.raises(ValueError, match=r"multi-height.*~00\.log"):
        tt.io.read(tmp_path)
    assert_reads_as_written(parts[1].path, parts[1])


def test_waygate_without_its_table_has_equal_steps_and_one_white_level(tmp_path):
    written = write_waygate(tmp_path, degrees=210, **SMALL)
    (tmp_path / "part.pcr").write_text("[Reconstruction Settings]\nUseFreeRayFromPCP=0")
    assert tt.io.read(tmp_path / "part.pcr").white == WHITE
    (tmp_path / "part.pcr").unlink()
    (tmp_path / "part.pcp").unlink()
    scan = tt.io.read(tmp_path)
    np.testing.assert_allclose(scan.angles, written.angles)
    assert scan.white == WHITE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("120.000000", "n/a", "RotPos on line 5 .* got 'n/a'"),
        ("\n3\t", "\n9\t", "image 3 has none"),
        ("\n5\t(?s:.*)", "", "each of the 6 views; it has 4"),
        ("120.000000", "", "RotPos on line 5 .* got ''"),
        ("RotPos", "Angle", "no such header"),
    ],
)
def test_a_fault_in_waygates_table_is_named(tmp_path, old, new, message):
    table = write_waygate(tmp_path, **SMALL).path.with_suffix(".pcp")
    edit(table, lambda text: re.sub(old, new, text))
    with pytest.raises(ValueError, match=f"part.pcp.*{message}"):
        tt.io.read(tmp_path)


_VALUES = [
    "",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "nan",
    "1e9",
    "ON",
    "\0",
    "..",
    "/",
    "[",
    "²",
    "9" * 5000,
]
_DAMAGE = st.one_of(
    st.sampled_from(_VALUES).map(lambda v: v.encode("latin-1")), st.binary(max_size=6)
)


@pytest.mark.parametrize("name", ["part.xtekct", "part.ang", "part_.log", "part.pca", "part.pcp"])
def test_damaged_text_is_read_or_refused_with_a_message(tmp_path, name):
    vendor = "skyscan" if "log" in name else "waygate" if ".pc" in name else "nikon"
    written = VENDORS[vendor](tmp_path, **SMALL)
    if name == "part.ang":
        set_key(written.path, "AngleFile_Use", True)
        (tmp_path / name).write_text("Angles\n" + "".join(f"{k}:\t{k}.5\n" for k in range(1, 7)))
    pieces = re.split(b"([=\t\r\n])", (tmp_path / name).read_bytes())
    places = st.sampled_from([k for k, piece in enumerate(pieces) if piece])

    @given(st.dictionaries(places, _DAMAGE, min_size=1, max_size=3), st.none() | places)
    def check(damage, end):
        (tmp_path / name).write_bytes(
            b"".join(damage.get(*item) for item in enumerate(pieces[:end]))
        )
        with refusals_naming(tmp_path):
            scan = tt.io.read(written.path)
            assert np.isfinite([*scan.angles, *scan.geo.dVoxel, *scan.geo.offDetector]).all()
            assert len(scan.angles) == len(scan.counts)

    check()


@pytest.mark.parametrize(
    ("folder", "shape", "voxel", "span"),
    [
        ("nikon/old", (3142, 2000, 2000), 0.01360917, 360),
        ("nikon/new", (1570, 1000, 1000), 0.02, 361.03),
        ("skyscan/1173", (1200, 2240, 2240), 0.02684486, 240),
        ("waygate", (1300, 2024, 2014), 0.01029065, 360),
    ],
)
def test_real_metadata_gives_the_vendors_own_voxel(folder, shape, voxel, span):
    scan = tt.io.read(real_file(f"scans/{folder}"))
    assert scan.counts.shape == shape
    np.testing.assert_allclose(scan.geo.dVoxel, voxel, rtol=1e-6)
    assert np.rad2deg(np.diff(scan.angles).mean() * shape[0]) == pytest.approx(span, abs=0.01)


def test_a_real_multi_height_scan_is_refused():
    with pytest.raises(ValueError, match="multi-height"):
        tt.io.read(real_file("scans/skyscan/1272"))
