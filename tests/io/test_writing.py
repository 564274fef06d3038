"""Volumes as TIFF, HDF5 and NIfTI, each read back with that format's own library."""

import tracemalloc

import numpy as np
import pytest
import torch

import torch_tigre as tt
from torch_tigre.io.formats import hdf5, volumes
from torch_tigre.io.writing import check_target, whole_or_nothing, write, write_slabs

GEO = tt.Geometry(nVoxel=(5, 6, 7), dVoxel=(0.5, 0.25, 0.125))
VOLUME = np.arange(210, dtype=np.float32).reshape(5, 6, 7)
LIBRARIES = {".tif": "tifffile", ".h5": "h5py", ".nii": "nibabel", ".nii.gz": "nibabel"}


@pytest.fixture(params=LIBRARIES)
def path(request, tmp_path):
    pytest.importorskip(LIBRARIES[request.param])
    return tmp_path / f"a volume{request.param}"


@pytest.fixture
def tiff(tmp_path):
    pytest.importorskip("tifffile")
    return tmp_path / "volume.TIFF"


def load(path):
    """The array as (z, y, x), the voxel size likewise, and the unit."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with pytest.importorskip("tifffile").TiffFile(path) as file:
            imagej, (across, down) = file.imagej_metadata, file.pages[0].resolution
            array = file.asarray().reshape(imagej.get("slices", 1), *file.pages[0].shape)
            return array, (imagej["spacing"], 1 / down, 1 / across), imagej["unit"]
    if path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path) as file:
            volume = file["volume"]
            return volume[()], tuple(volume.attrs["voxel_size"]), volume.attrs["unit"]
    image = pytest.importorskip("nibabel").load(path)
    unit = image.header.get_xyzt_units()[0]
    unit = {"micron": "um", "unknown": "pixel"}.get(unit, unit)
    return np.asarray(image.dataobj).T, image.header.get_zooms()[::-1], unit


@pytest.mark.parametrize("unit", ["mm", "um", "pixel"])
def test_the_values_and_the_voxel_size_come_back(path, unit):
    write(path, VOLUME, GEO, unit=unit)
    array, voxel_size, stored_unit = load(path)
    np.testing.assert_array_equal(array, VOLUME, strict=True)
    assert (voxel_size, stored_unit) == ((0.5, 0.25, 0.125), unit)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("shape", [(1, 6, 7), (3, 4, 3), (4, 3, 1), (1, 1, 1)])
def test_short_sides_are_kept(path, shape):
    volume = np.random.default_rng(0).random(shape, np.float32)
    write(path, volume[0] if shape[0] == 1 else volume, tt.Geometry(nVoxel=shape, dVoxel=2e-5))
    array, voxel_size, _ = load(path)
    np.testing.assert_array_equal(array, volume, strict=True)
    np.testing.assert_allclose(voxel_size, 2e-5, rtol=1e-6)


@pytest.mark.parametrize("size", [3e-8, 7e-5, 0.3, 700.0])
def test_any_voxel_size_keeps_its_digits(path, size):
    write(path, VOLUME, tt.Geometry(nVoxel=VOLUME.shape, dVoxel=size), unit="m")
    np.testing.assert_allclose(load(path)[1], size, rtol=1e-6)


def test_any_tensor_or_array_becomes_float32(tiff, device):
    tensor = torch.tensor(VOLUME, device=device)
    for volume in (
        tensor.bfloat16().requires_grad_(),
        tensor.double().permute(2, 0, 1).contiguous().permute(1, 2, 0),
        np.asfortranarray(VOLUME.astype(">u2")),
    ):
        write(tiff, volume, GEO, overwrite=True)
        np.testing.assert_array_equal(load(tiff)[0], VOLUME, strict=True)


def _placed(matrix):
    affine = np.eye(4)
    affine[:3] = np.c_[matrix, (3, -2, 40)]
    return tt.VectorGeometry(nVoxel=(12, 14, 16), affine=affine)


PLACES = {  # a geometry, and its volume's centre as (x, y, z)
    "offOrigin": (
        tt.Geometry(nVoxel=(12, 14, 16), dVoxel=(1.5, 1, 0.8), offOrigin=(9, 5, -3)),
        (-3, 5, 9),
    ),
    "vectors": (tt.VectorGeometry(nVoxel=(12, 14, 16), dVoxel=1), (0, 0, 0)),
    "left-handed": (_placed(np.diag([-1, 1, 1])), (-2.5, 4.5, 47.5)),
    "sheared": (_placed([[1, 0, 0], [0, 1, 0], [0.2, 0, 1]]), (8.5, 4.5, 48.6)),
}


@pytest.mark.parametrize("place", PLACES)
def test_nifti_puts_a_ball_where_it_is_and_not_at_its_mirror_image(tmp_path, place):
    nibabel, (geo, centre) = pytest.importorskip("nibabel"), PLACES[place]
    want = np.add(centre, (1, -2, 3))
    # A phantom counts from the volume's centre, unless there is an affine.
    ball = (1, -2, 3) if getattr(geo, "affine", None) is None else want
    write(tmp_path / "a.nii", tt.phantoms.Ellipsoids([(1, *ball, 2)]).volume(geo, samples=3), geo)
    image = nibabel.load(tmp_path / "a.nii")
    array = image.get_fdata()
    index = (np.indices(array.shape) * array).sum((1, 2, 3)) / array.sum()
    np.testing.assert_allclose(nibabel.affines.apply_affine(image.affine, index), want, atol=0.05)
    qform, code = image.get_qform(coded=True)
    assert code == 0 if place == "sheared" else np.allclose(qform, image.affine, atol=1e-3)


def test_hdf5_records_the_place_and_is_no_scan(tmp_path):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "a.hdf5"
    write(path, VOLUME, tt.Geometry(nVoxel=(5, 6, 7), dVoxel=(3, 2, 1), offOrigin=(10, 0, 0)))
    assert not hdf5.is_scan(path)
    with h5py.File(path) as file:
        attributes = file["volume"].attrs
        assert list(attributes["element_size_um"]) == [3000, 2000, 1000]
        assert list(attributes["affine"] @ (4, 0, 0, 1)) == [-3, -5, 16, 1]


def test_a_tiff_too_large_for_its_offsets_has_the_tags_of_one_slice(tiff, monkeypatch):
    monkeypatch.setattr(volumes, "_TIFF_BYTES", VOLUME.nbytes)
    write(tiff, VOLUME, GEO)
    with pytest.importorskip("tifffile").TiffFile(tiff) as file:
        assert (len(file.pages), file.imagej_metadata["images"]) == (1, 5)
    np.testing.assert_array_equal(load(tiff)[0], VOLUME)


def test_slabs_may_share_a_buffer_and_are_not_copied(path):
    buffer = np.empty((16, 128, 256), np.float32)

    def slabs():
        for value, count in enumerate([16, 0, 1, 15]):
            buffer[:] = value
            yield buffer[:count]

    check_target(path)  # The library is imported before memory is traced.
    tracemalloc.start()
    try:
        write_slabs(path, slabs(), tt.Geometry(nVoxel=(32, 128, 256), dVoxel=1))
        assert tracemalloc.get_traced_memory()[1] < buffer.nbytes / 2
    finally:
        tracemalloc.stop()
    assert (np.repeat([0, 2, 3], [16, 1, 15]) == load(path)[0].T).all()


@pytest.mark.parametrize("written", [0, 2, 5])
def test_an_interrupt_leaves_the_old_file_and_nothing_else(path, written):
    def slabs():
        yield VOLUME[:written]
        (partial,) = set(path.parent.iterdir()) - {path}
        assert (partial.name[0], partial.suffix) == (".", ".partial")
        raise KeyboardInterrupt

    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_slabs(path, slabs(), GEO, overwrite=True)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("slabs", [[], [VOLUME[:4]], [VOLUME, VOLUME[:1]], [VOLUME[:, 1:]]])
def test_slabs_must_make_up_the_volume(path, slabs):
    with pytest.raises(ValueError, match=r"slabs must make up geo\.nVoxel, which is \(5, 6, 7\)"):
        write_slabs(path, iter(slabs), GEO)
    assert not list(path.parent.iterdir())


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / f"{'long' * 62}.png"

    def write_twice():
        with whole_or_nothing(path, overwrite=False) as partial:
            partial.write_text("ours")
            path.write_text("theirs")

    with pytest.raises(FileExistsError):
        write_twice()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_bad_targets_are_refused_at_once(tiff):
    tiff.write_text("old")
    tiff.with_name("folder.tif").mkdir()
    for name, overwrite, error, message in [
        (tiff.name, False, FileExistsError, "exists already"),
        (tiff.name, "no", ValueError, "overwrite must be True or False"),
        ("volume.gz", False, ValueError, r"must end in one of \.tif"),
        ("absent/volume.tif", False, FileNotFoundError, "there is no folder"),
        ("folder.tif", True, IsADirectoryError, "it is a folder"),
    ]:
        with pytest.raises(error, match=message):
            check_target(tiff.parent / name, overwrite)
        with pytest.raises(error, match=message):
            write(tiff.parent / name, VOLUME, GEO, overwrite=overwrite)
    assert tiff.read_text() == "old"


@pytest.mark.parametrize(
    ("volume", "unit", "error", "message"),
    [
        (VOLUME.T, "mm", ValueError, r"which is \(5, 6, 7\); got \(7, 6, 5\)"),
        (VOLUME * 1j, "mm", TypeError, "real numbers"),
        (VOLUME.tolist(), "mm", TypeError, "got list"),
        (VOLUME, "inch", ValueError, "unit must be one of"),
    ],
)
def test_bad_arguments_are_refused(tiff, volume, unit, error, message):
    with pytest.raises(error, match=message):
        write(tiff, volume, GEO, unit=unit)
    assert not list(tiff.parent.iterdir())
