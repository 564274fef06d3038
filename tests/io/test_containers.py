"""Data Exchange and NXtomo files."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from container_files import (
    COLUMNS,
    DARK,
    PHANTOM,
    PIXEL,
    ROWS,
    VIEWS,
    WHITE,
    error_of,
    photographs,
    put,
    success_or_message,
    uniform,
    write_exchange,
    write_nxtomo,
)
from hypothesis import given
from hypothesis import strategies as st
from real_scans import real_file

import torch_tigre as tt
from torch_tigre.io.formats import hdf5

h5py = pytest.importorskip("h5py")

DATA, KEY = "entry/instrument/detector/data", "entry/instrument/detector/image_key"
DETECTOR, ANGLES = "entry/instrument/detector", "entry/sample/rotation_angle"
FRAMES = VIEWS + 4
TURN = np.linspace(0, 2 * np.pi, VIEWS, endpoint=False)


@pytest.fixture
def exchange(tmp_path):
    return write_exchange(tmp_path / "scan 1.h5")


@pytest.fixture
def nexus(tmp_path):
    return write_nxtomo(tmp_path / "scan 1.nxs")


def change(path, name, value=None, **attributes):
    """Replace a dataset by a value or by a function of its own, or else remove it."""
    with h5py.File(path, "a") as file:
        if value is None:
            del file[name]
        else:
            put(file, name, value(file[name][()]) if callable(value) else value, **attributes)
    return path


def has_the_views(scan, count=VIEWS):
    """Whether it has the counts that `write_nxtomo` stored, with row 0 at the bottom."""
    return np.array_equal(scan.counts, photographs(360)[:count, ::-1])


def says(scan, words):
    return any(words in note for note in scan.notes)


WRITERS = {
    "Data Exchange": write_exchange,
    "NXtomo": write_nxtomo,
    "NXtomo in a cone": lambda path: write_nxtomo(path, source=60, panel=30),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_the_volume_is_the_phantom_and_no_mirror_image(kind, tmp_path):
    WRITERS[kind](tmp_path / "scan.h5")
    scan = tt.io.read(tmp_path)
    assert kind.startswith(scan.format)
    assert scan.unit == "mm"
    np.testing.assert_allclose(scan.geo.dVoxel, PIXEL)
    assert np.mean(scan.flats) == WHITE
    assert np.mean(scan.darks) == DARK
    assert error_of(scan) < 0.2  # The few, coarse pixels blur its edges.
    for axis in range(3):
        assert error_of(scan, PHANTOM.volume(scan.geo, samples=2).flip(axis)) > 0.35


def test_the_real_tooth_has_its_published_attenuation():
    scan = tt.io.read(real_file("data/tooth.h5"), rows=slice(0, 1))
    assert (scan.unit, scan.counts.shape, len(scan.flats)) == ("pixel", (181, 1, 640), 10)
    scan.geo.offDetector[1] = 319.5 - 296
    scan.geo.nVoxel, scan.geo.dVoxel = (1, 160, 160), (1, 4, 4)
    image = tt.fdk(scan.line_integrals(mend=False), scan.geo, scan.angles)
    assert image[image > 0.0062].median() == pytest.approx(0.0077, rel=0.03)  # enamel
    assert image[(image > 0.003) & (image < 0.0062)].median() == pytest.approx(0.0046, rel=0.03)


@pytest.mark.parametrize(
    ("scale", "attributes"),
    [
        (1, {"units": "rad"}),
        (1, {}),
        (180 / np.pi, {}),
        (180 / np.pi, {"units": np.array([b"Degrees "])}),
        (180 / np.pi, {"unit": np.bytes_("deg")}),
    ],
)
def test_angles_with_or_without_units(exchange, scale, attributes):
    scan = tt.io.read(change(exchange, "exchange/theta", TURN * scale, **attributes))
    np.testing.assert_allclose(scan.angles, TURN)
    assert says(scan, "have no unit") == (not attributes)


def test_missing_angles_are_asked_for(exchange):
    with pytest.raises(ValueError, match="Pass angles="):
        tt.io.read(change(exchange, "exchange/theta"))
    np.testing.assert_array_equal(tt.io.read(exchange, angles=TURN).angles, TURN)


@pytest.mark.parametrize(
    ("name", "edit", "count"),
    [
        (ANGLES, lambda a: np.r_[a, 0], VIEWS),
        (ANGLES, lambda a: a[:-1], VIEWS),
        (ANGLES, lambda a: a[2:-2], VIEWS),
        (ANGLES, lambda a: a[2:-3], VIEWS - 1),
        (ANGLES, lambda a: np.r_[np.nan, a[1:]][:, None], VIEWS),
        (KEY, lambda k: k.astype(float), VIEWS),
        (KEY, lambda k: k[:-1], VIEWS),
        (DATA, lambda d: d[:-1], VIEWS),
        (DATA, lambda d: d.astype(">f4"), VIEWS),
        ("entry/definition", np.array([b"NXtomo"]), VIEWS),
        ("entry/definition", None, VIEWS),
        ("entry/instrument/aside", h5py.ExternalLink("gone.h5", "/"), VIEWS),
        ("aside", h5py.ExternalLink("gone.h5", "/"), VIEWS),
        ("loop", h5py.SoftLink("/loop"), VIEWS),
        ("latest", h5py.SoftLink("/entry"), VIEWS),
        (f"{KEY}_control", np.r_[2, 1, np.zeros(VIEWS - 2), -1, -1, 3, 1], VIEWS - 2),
    ],
)
def test_nxtomo_as_it_really_comes(nexus, name, edit, count):
    scan = tt.io.read(change(nexus, name, edit))
    assert has_the_views(scan, count)
    np.testing.assert_allclose(scan.angles, -TURN[:count])


def test_an_entry_within_an_entry_is_one_scan(tmp_path):
    path = write_nxtomo(tmp_path / "scan.nxs", name="entry1/tomo_entry")
    assert has_the_views(tt.io.read(change(path, "entry1/instrument/keys/image_key", [0, 1])))


@pytest.mark.parametrize(
    ("size", "units"),
    [(np.nan, "m"), ("8d1f-22", "m"), (0, "mm"), (1.0, "m"), (0.5, ""), (0.5, "pixels")],
)
def test_unsound_pixel_sizes_give_lengths_in_pixels(nexus, size, units):
    for axis in "xy":
        change(nexus, f"{DETECTOR}/{axis}_pixel_size", size, units=units)
    scan = tt.io.read(nexus)
    assert (scan.unit, list(scan.geo.dDetector)) == ("pixel", [1, 1])


def test_the_pixel_size_at_the_sample_comes_first(tmp_path):
    path = write_nxtomo(tmp_path / "scan.nx", source=60, panel=30)
    change(path, "entry/sample/x_pixel_size", [200], units="microns")
    change(path, "entry/sample/y_pixel_size", 0.4, units="mm")
    geo = tt.io.read(path).geo
    np.testing.assert_allclose([geo.DSO, geo.DSD, *geo.dDetector], [60, 90, 0.6, 0.3])


def test_a_distant_source_is_a_parallel_beam(nexus):
    change(nexus, f"{DETECTOR}/distance", 5, units="m")
    geo = tt.io.read(change(nexus, "entry/instrument/source/distance", -145, units="m")).geo
    assert geo.mode == "parallel"
    np.testing.assert_allclose(geo.dDetector, PIXEL * 145 / 150)


@pytest.mark.parametrize(
    ("name", "vector", "version", "axes"),
    [
        ("x_flipped", None, 1.2, 2),
        ("y_flipped", None, 1.2, 1),
        ("transformations/rx", (1, 0, 0), 2.0, 1),
        ("transformations/ry", (0, 1, 0), 2.0, 2),
        ("transformations/rz", (0, 0, 1), 2.0, (1, 2)),
        ("transformations/ry", (0, 1, 0), 1.4, 1),
        ("transformations/rz", (0, 0, 1), 1.4, 2),
    ],
)
def test_flipped_images_are_put_right(nexus, name, vector, version, axes):
    turn = {"vector": vector, "transformation_type": "rotation", "units": "deg"} if vector else {}
    with h5py.File(nexus, "a") as file:
        file["entry"].attrs["version"] = version
        put(file, DATA, np.flip(file[DATA][()], axes))
        put(file, f"{DETECTOR}/{name}", 180 if vector else True, **turn)
    scan = tt.io.read(nexus, rows=slice(3, 9), columns=slice(1, 20))
    np.testing.assert_array_equal(scan.counts, photographs(360)[:, ::-1][:, 3:9, 1:20])


def move_frames_out(path, virtual):
    """Move the frames to other files, which the scan links to. It returns the last of those."""
    with h5py.File(path, "a") as file:
        frames = file.pop(DATA)[()]
        layout = h5py.VirtualLayout(frames.shape, frames.dtype)
        for first in (0, 1) if virtual else (0,):
            part, target = frames[first :: 1 + virtual], path.with_name(f"frames_{first}.hdf")
            with h5py.File(target, "w") as other:
                other["data"] = part
            if virtual:
                layout[first::2] = h5py.VirtualSource(target.name, "data", part.shape)
        if virtual:
            file.create_virtual_dataset(DATA, layout)
        else:
            file[DATA] = h5py.ExternalLink(target.name, "data")
    return target


@pytest.mark.parametrize("virtual", [False, True], ids=["external link", "virtual dataset"])
def test_frames_in_other_files_are_read_or_missed_by_name(nexus, virtual):
    target = move_frames_out(nexus, virtual)
    scan, whole = tt.io.read(nexus.parent), target.read_bytes()
    assert has_the_views(scan)
    target.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match=f"{target.name} is truncated"):
        tt.io.read(nexus)
    target.write_bytes(whole)
    change(target, "data")
    with pytest.raises(ValueError, match=f"data in .*{target.name}, which has no such data"):
        tt.io.read(nexus)
    target.unlink()
    for reading in lambda: tt.io.read(nexus), lambda: scan.counts[1]:
        with pytest.raises(FileNotFoundError, match=f"{target.name}, which is missing"):
            reading()


def test_a_short_source_of_a_virtual_dataset_is_refused(nexus):
    change(move_frames_out(nexus, virtual=True), "data", lambda frames: frames[:-2])
    with pytest.raises(ValueError, match=f"never written, from frame {FRAMES - 3} on"):
        tt.io.read(nexus)


def test_a_virtual_dataset_of_single_images_must_map_every_frame(nexus):
    def link(count):
        with h5py.File(nexus, "a") as file:
            layout = h5py.VirtualLayout((FRAMES, ROWS, COLUMNS), np.uint16)
            for frame in range(count):
                layout[frame] = h5py.VirtualSource(".", "image", (ROWS, COLUMNS))
            del file[DATA]
            file.create_virtual_dataset(DATA, layout)
        return nexus

    change(nexus, "image", uniform(5, 1)[0])
    assert np.all(np.asarray(tt.io.read(link(FRAMES)).counts) == 5)
    with pytest.raises(ValueError, match="never written, from frame 9 on"):
        tt.io.read(link(9))


def preallocate(path, name, shape, written, **options):
    with h5py.File(path, "a") as file:
        old = file.pop(name)[:written]
        dataset = file.create_dataset(name, shape, np.uint16, **options)
        if written:
            dataset[:written] = old
    return path


def test_frames_that_were_never_written_are_no_zeros(exchange):
    options = {"chunks": (1, 8, COLUMNS), "compression": "gzip"}
    preallocate(exchange, "exchange/data_white", (5, ROWS, COLUMNS), 2, **options)
    scan = tt.io.read(preallocate(exchange, "exchange/data_dark", (1, ROWS, COLUMNS), 0))
    assert (np.mean(scan.flats), scan.darks) == (WHITE, None)
    preallocate(exchange, "exchange/data", (VIEWS, ROWS, COLUMNS), 30, **options)
    with pytest.raises(ValueError, match="6 of 36 were never written, from frame 30"):
        tt.io.read(exchange)


def test_one_flat_may_have_two_axes(exchange):
    flat = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
    scan = tt.io.read(change(exchange, "exchange/data_white", flat), rows=slice(2, 5))
    np.testing.assert_array_equal(scan.flats, flat[None, ::-1][:, 2:5])


def test_an_absurd_shape_is_refused(exchange):
    preallocate(exchange, "exchange/data", (10**9, 10**5, 10**4), 0, chunks=(1, 8, 8))
    with pytest.raises(ValueError, match="claims 1000000000 views"):
        tt.io.read(exchange)


def test_a_missing_filter_is_named(exchange):
    options = {"compression": 32999, "allow_unknown_filter": True}
    preallocate(exchange, "exchange/data", (VIEWS, ROWS, COLUMNS), 0, **options)
    with pytest.raises(ValueError, match=r"filter 32999 .* hdf5plugin"):
        tt.io.read(exchange)


@pytest.mark.parametrize(
    ("name", "edit", "attributes", "message"),
    [
        (KEY, lambda k: k[:-2], {}, "a number for each of the 40 frames"),
        (KEY, lambda k: k + 0.5, {}, "got 2.5"),
        (KEY, lambda k: k * 0 + 1, {}, "40 flats, 0 darks and no view"),
        (KEY, None, {}, "has no image_key"),
        (DATA, lambda d: d[None], {}, r"as \(frames, rows, columns\)"),
        (ANGLES, lambda a: a[:20], {}, "one entry for each of the 36 images"),
        (ANGLES, lambda a: a, {"units": "mm"}, "degrees or radians; got 'mm'"),
        (ANGLES, lambda a: a * np.nan, {}, "got nan for view 0"),
        ("entry/sample/y_translation", np.arange(FRAMES) // 20, {"units": "cm"}, "multi-height"),
        ("exchange/data_dark", lambda d: d[:, 1:], {}, "the views' rows and columns"),
        ("exchange/data", lambda d: d, {"axes": "y:theta:x"}, "got sinograms"),
    ],
)
def test_errors_name_the_cause(tmp_path, name, edit, attributes, message):
    write = write_exchange if name.startswith("exchange") else write_nxtomo
    with pytest.raises(ValueError, match=message):
        tt.io.read(change(write(tmp_path / "scan.h5"), name, edit, **attributes))


def test_the_sample_may_move_aside_for_the_flats(nexus):
    places = np.r_[0, 50, np.zeros(VIEWS), 0, 50]
    assert has_the_views(
        tt.io.read(change(nexus, "entry/sample/x_translation", places, units="mm"))
    )


def test_two_scans_in_a_file_are_named_and_the_remedy_works(nexus):
    write_nxtomo(nexus, source=60, name="other")
    with pytest.raises(ValueError, match=r"it has 2: /entry, /other\. .*ExternalLink"):
        tt.io.read(nexus)
    one = change(nexus.with_name("one.nx"), "entry", h5py.ExternalLink(str(nexus), "/entry"))
    assert has_the_views(tt.io.read(one))


def test_a_truncated_file_is_named_in_its_folder_too(exchange):
    exchange.write_bytes(exchange.read_bytes()[:-1000])
    for path in exchange, exchange.parent:
        with pytest.raises(ValueError, match=r"scan 1\.h5 is truncated"):
            tt.io.read(path)


def test_volumes_and_other_files_are_no_scans(exchange):
    slices = change(exchange.with_name("a.h5"), "exchange/data", uniform(0, 2), axes="z:y:x")
    unmarked = change(exchange.with_name("b.h5"), "exchange/data", uniform(0, 2))
    exchange.with_name("c.h5").write_text("notes")
    assert not any(map(hdf5.is_scan, (slices, unmarked, exchange.with_name("c.h5"))))
    assert tt.io.read(exchange.parent).path == exchange
    with pytest.raises(ValueError, match="must hold a scan"):
        tt.io.read(slices)
    with pytest.raises(ValueError, match="is no HDF5 file"):
        tt.io.read(exchange.with_name("c.h5"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_scan_holds_no_file_and_goes_to_threads_pickles_and_forks(nexus, monkeypatch):
    move_frames_out(nexus, virtual=True)
    before = len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE))
    monkeypatch.chdir(nexus.parent)
    scan, want = tt.io.read(nexus.name), photographs(360)[:, ::-1]
    monkeypatch.chdir(nexus.parent.parent)
    picks = np.random.default_rng(0).integers(VIEWS, size=(16, 5))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(scan.counts.__getitem__, picks)), want[picks])
    assert len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)) == before
    assert has_the_views(pickle.loads(pickle.dumps(scan)))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(has_the_views, [scan]).get(60)


_ITEMS = [
    *(DATA, KEY, f"{KEY}_control", ANGLES, DETECTOR, "entry/definition", "entry/instrument"),
    *(f"{DETECTOR}/{n}" for n in ("x_pixel_size", "distance", "x_flipped", "transformations/r")),
    *("entry/instrument/source/distance", "entry/sample/z_translation", "entry/sample"),
    *(f"exchange/{n}" for n in ("data", "data_white", "theta")),
]
_PLAIN = st.one_of(
    st.floats(),
    st.sampled_from(["", "NXtomo", "µm", "z:y:x", "1.5"]),
    st.sampled_from(["deg", "m", "rotation", np.bytes_(b"\xff"), h5py.Empty("f"), 1j, True, 180]),
    st.builds(np.full, st.sampled_from([0, 3, FRAMES, (FRAMES, 1, 2), (2, 0, 2)]), st.floats()),
)
_LINKS = st.sampled_from([h5py.SoftLink("/entry"), h5py.SoftLink("x"), h5py.ExternalLink("x", "x")])
_ATTRIBUTES = st.dictionaries(
    st.sampled_from(["units", "axes", "vector", "transformation_type"]), _PLAIN
)


@given(name=st.sampled_from(_ITEMS), value=_PLAIN | _LINKS, attributes=_ATTRIBUTES)
def test_any_item_gives_a_scan_or_a_message(tmp_path_factory, name, value, attributes):
    write = write_exchange if name.startswith("exchange") else write_nxtomo
    path = write(tmp_path_factory.mktemp("fuzz") / "scan.h5")
    is_link = isinstance(value, h5py.SoftLink | h5py.ExternalLink)
    change(path, name, value, **({} if is_link else attributes))
    with success_or_message(path.name):
        scan = tt.io.read(path)
        assert np.isfinite([*scan.angles, *scan.geo.dVoxel]).all()
        assert scan.counts[0].shape == tuple(scan.geo.nDetector)
