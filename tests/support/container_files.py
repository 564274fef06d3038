"""Writes small synthetic scans as Data Exchange, NXtomo and RTK files.

The rays are placed here from each format's own conventions, and the integrals along them are exact.
"""

import contextlib
import functools
import zlib

import numpy as np
import pytest

import torch_tigre as tt

# No mirror image of this is a turn of it. Its lengths are in mm.
PHANTOM = tt.phantoms.Ellipsoids(
    [(0.02, 0, 0, 0, 6, 6, 4.5), (0.08, 3, 0, 0, 2), (0.05, 0, 3, 0, 1.5), (0.06, -1, -2, 2, 1.5)]
)
ROWS, COLUMNS, VIEWS, PIXEL = 22, 30, 36, 0.5
WHITE, DARK = 40000, 100


@contextlib.contextmanager
def success_or_message(place):
    """The block may raise only the two errors of bad files, with a message that names `place`."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        if str(place) not in str(error):
            pytest.fail(f"The message does not name {place}: {error}")


def error_of(scan, volume=None):
    """The relative L2 error of a scan's reconstruction, against the phantom or another volume."""
    image = tt.fdk(scan.line_integrals(mend=False), scan.geo, scan.angles)
    want = PHANTOM.volume(scan.geo, samples=2) if volume is None else volume
    return float((image - want).norm() / want.norm())


def integrals(**vectors):
    geo = tt.VectorGeometry(**vectors, nDetector=(ROWS, COLUMNS), nVoxel=4, dVoxel=1)
    return PHANTOM.projections(geo).numpy()


def as_counts(line_integrals):
    return np.rint(DARK + (WHITE - DARK) * np.exp(-line_integrals)).astype(np.uint16)


@functools.cache
def photographs(degrees, source=None, panel=0.0):
    """The counts of a sample that turns anticlockwise from above through so many degrees.

    The images are as the source sees them, with the top row first. Do not write to the result.
    """
    turned = -np.deg2rad(np.linspace(0, degrees, VIEWS, endpoint=False))  # The scanner, from it.
    back, up = np.stack([np.cos(turned), np.sin(turned), 0 * turned], -1), np.array([0, 0, 1.0])
    pitch = PIXEL * (1 + panel / source if source else 1)
    beam = {"source": source * back} if source else {"direction": -back}
    right = np.cross(-back, up)
    return as_counts(integrals(**beam, centre=-panel * back, u=pitch * right, v=-pitch * up))


def uniform(level, count):
    return np.full((count, ROWS, COLUMNS), level, np.uint16)


def put(group, name, value, **attributes):
    """Store a dataset, in place of any that is there."""
    group.pop(name, None)
    group[name] = value
    if attributes:
        group[name].attrs.update(attributes)


def write_exchange(path):
    """Half a turn in a parallel beam, whose angles turn the source anticlockwise."""
    with pytest.importorskip("h5py").File(path, "w") as file:
        put(file, "exchange/data", photographs(-180), axes="theta:y:x")
        put(file, "exchange/data_white", np.r_[uniform(WHITE - 50, 1), uniform(WHITE + 50, 1)])
        put(file, "exchange/data_dark", uniform(DARK, 2))
        put(file, "exchange/theta", np.linspace(0, 180, VIEWS, endpoint=False), units="degrees")
        for axis in "xy":
            name = f"measurement/instrument/detector/actual_pixel_size_{axis}"
            put(file, name, 1000 * PIXEL, units="µm")
    return path


def write_nxtomo(path, source=None, panel=0.0, name="entry"):
    """A full turn. The frames are a dark, a flat, the views, an invalid frame and a flat."""
    before, after = (
        [uniform(DARK, 1), uniform(WHITE - 50, 1)],
        [uniform(7, 1), uniform(WHITE + 50, 1)],
    )
    degrees = np.r_[0, 0, np.linspace(0, 360, VIEWS, endpoint=False), 360, 360]
    with pytest.importorskip("h5py").File(path, "a") as file:
        entry = file.create_group(name)
        entry["definition"] = "NXtomo"
        detector = entry.create_group("instrument/detector")
        detector["data"] = np.concatenate([*before, photographs(360, source, panel), *after])
        detector["image_key"] = np.r_[2, 1, np.zeros(VIEWS, int), 3, 1]
        put(entry, "sample/rotation_angle", degrees, units="degree")
        for axis in "xy":
            pitch = PIXEL * (1 + panel / source if source else 1)
            put(detector, f"{axis}_pixel_size", pitch / 1000, units="m")
        if source:
            put(entry, "instrument/source/distance", -source, units="mm")
            put(detector, "distance", panel / 10, units="cm")
    return path


def write_metaimage(path, images, compressed=False, **fields):
    """An .mha, or an .mhd and its pixels. `fields` replace lines, or with None drop them."""
    types = {"u2": "MET_USHORT", "i2": "MET_SHORT", "f4": "MET_FLOAT", "f8": "MET_DOUBLE"}
    pixels = zlib.compress(images.tobytes(), 1) if compressed else images.tobytes()
    data_path = path.with_suffix(".zraw" if compressed else ".raw")
    lines = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": images.dtype.str[0] == ">",
        "CompressedData": compressed,
        "CompressedDataSize": len(pixels) if compressed else None,
        "DimSize": " ".join(map(str, images.shape[::-1])),
        "ElementType": types[images.dtype.str[1:]],
        **{key: value for key, value in fields.items() if key != "ElementDataFile"},
        "ElementDataFile": fields.get(
            "ElementDataFile", "LOCAL" if path.suffix == ".mha" else data_path.name
        ),
    }
    header = "".join(f"{key} = {value}\n" for key, value in lines.items() if value is not None)
    path.write_bytes(header.encode() + pixels * (path.suffix == ".mha"))
    if path.suffix == ".mhd":
        data_path.write_bytes(pixels)
    return path


RTK_SOURCE, RTK_PANEL, RTK_OFFSET = (
    60.0,
    90.0,
    (0.4, -0.3),
)  # from the axis; from the source; (x, y)
RTK_PITCH = 0.75, 0.9  # along the rows, and along the columns
RTK_ORIGIN = -11.0, -9.0
_GANTRY = np.linspace(0, 2 * np.pi, VIEWS, endpoint=False)


def _gantry_axes(angle):
    """RTK's gantry turns about y. At 0 the source is on z, and the panel's axes are x and y."""
    sin, cos = np.sin(angle), np.cos(angle)
    return np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])


@functools.cache
def rtk_integrals(parallel=False):
    """The line integrals for `write_rtk_geometry`. Do not write to the result."""
    x, y, z = np.stack([_gantry_axes(angle) for angle in _GANTRY], 1)
    middle = np.add(RTK_OFFSET, RTK_ORIGIN) + np.multiply(RTK_PITCH, (COLUMNS - 1, ROWS - 1)) / 2
    centre = middle[0] * x + middle[1] * y + (RTK_SOURCE - RTK_PANEL) * z
    beam = {"direction": -z} if parallel else {"source": RTK_SOURCE * z}
    return integrals(**beam, centre=centre, u=RTK_PITCH[0] * x, v=RTK_PITCH[1] * y)


def write_rtk_geometry(path, views=VIEWS, parallel=False, extra=""):
    """`extra` is more XML for the top level."""
    focus, (right, up) = RTK_PANEL, RTK_OFFSET
    if parallel:
        camera = np.array([[1, 0, 0, -right], [0, 1, 0, -up], [0, 0, 0, 1]])
    else:
        camera = np.array([[-focus, 0, -right], [0, -focus, -up], [0, 0, 1]])
        camera = camera @ np.c_[np.eye(3), (0, 0, -RTK_SOURCE)]
    lines = [
        '<?xml version="1.0"?>\n<!DOCTYPE RTKGEOMETRY>\n<RTKThreeDCircularGeometry version="3">',
        f"  <SourceToIsocenterDistance>{RTK_SOURCE}</SourceToIsocenterDistance>",
        f"  <SourceToDetectorDistance>{0 if parallel else focus}</SourceToDetectorDistance>",
        f"  <ProjectionOffsetX>{right}</ProjectionOffsetX>",
        f"  <ProjectionOffsetY>{up}</ProjectionOffsetY>{extra}",
    ]
    for angle in np.resize(_GANTRY, views):
        matrix = np.c_[camera[:, :3] @ _gantry_axes(angle), camera[:, 3]]
        rows = "\n".join("      " + " ".join(map(repr, row)) for row in matrix.tolist())
        lines += ["  <Projection>", f"    <GantryAngle>{np.rad2deg(angle):g}</GantryAngle>"]
        lines += [f"    <Matrix>\n{rows}\n    </Matrix>", "  </Projection>"]
    path.write_text("\n".join([*lines, "</RTKThreeDCircularGeometry>\n"]))
    return path


def write_rtk(folder, images=None, name="projections.mha", parallel=False, **fields):
    """A full turn with an offset panel. It returns the geometry's file."""
    placed = {
        "Offset": "{} {} 0".format(*RTK_ORIGIN),
        "ElementSpacing": "{} {} 1".format(*RTK_PITCH),
    }
    images = rtk_integrals(parallel) if images is None else images
    write_metaimage(folder / name, images, **placed | fields)
    return write_rtk_geometry(folder / "geometry.xml", parallel=parallel)
