"""Writes a small synthetic scan of an asymmetric phantom, as each vendor's scanner would.

Every writer takes a folder, which it makes, and returns the `Written` truth. Its keywords are those
of `_simulate`. The scanner has DSO = 60 mm, DSD = 120 mm, and by default a panel 32 mm wide.
"""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import tifffile

import torch_tigre as tt

DSO, DSD, WIDTH = 60.0, 120.0, 32.0
WHITE, DARK = 50000, 400
# μ per mm, then x, y, z and the sizes in mm. No mirror or turn maps it onto itself.
PHANTOM = tt.phantoms.Ellipsoids(
    [
        (0.04, 0, 0, 0, 6, 5, 4),
        (0.12, 3, 0.5, 0, 1.5),
        (0.08, -1, 2.5, 0.5, 1.5),
        (0.16, -1.5, -1.5, 2, 1.3),
    ]
)


@dataclasses.dataclass
class Written:
    """What a writer put on the disk.

    Attributes:
        path: the metadata file, or the folder of plain TIFFs.
        geo, angles: the true scan. `geo` has a centred volume with a voxel for each pixel.
        line_integrals: exact, (views, rows, columns), with row 0 at the bottom.
        images: the files of the views, in order.
    """

    path: Path
    geo: tt.Geometry
    angles: np.ndarray
    line_integrals: np.ndarray
    images: list[Path]


def write_nikon(folder, name="part", *, old=False, stated=True, **scan):
    """Its images are as seen from behind the panel.

    `old` gives the older keys for the centre. If not `stated`, the file has a centre of 0.
    """
    written = _simulate(folder, 1, start=20, shifts_source=True, **scan)
    geo, views = written.geo, len(written.angles)
    (rows, columns), pitch = geo.nDetector, geo.dDetector[0]
    right, roll = (geo.COR, -geo.rotDetector[0]) if stated else (0, 0)
    lean = np.tan(roll) * rows * pitch / 2
    centre = {"ObjectOffsetX": right, "ObjectRoll": -np.rad2deg(roll), "ObjectTilt": 0}
    if old:
        middle = right * DSD / DSO
        centre = {"CentreOfRotationTop": middle + lean, "CentreOfRotationBottom": middle - lean}
    settings = {
        "Name": name,
        "InputSeparator": "_",
        "InputFolderName": "",
        "SrcToObject": DSO,
        "SrcToDetector": DSD,
        "DetectorPixelsX": columns,
        "DetectorPixelsY": rows,
        "DetectorPixelSizeX": pitch,
        "DetectorPixelSizeY": pitch,
        "DetectorOffsetX": 0,
        "DetectorOffsetY": 0,
        **centre,
        "WhiteLevel": WHITE,
        "Projections": views,
        "InitialAngle": 20,
        "AngularStep": np.rad2deg(written.angles[1] - written.angles[0]),
        "Units": "mm",
    }
    written.path /= f"{name}.xtekct"
    _write_ini(written.path, {"XTekCT": settings, "CTPro": {"AngleFile_Use": False}})
    return _write_views(written, WHITE, lambda view: f"{name}_{view + 1:04}.tif", mirrored=True)


def write_skyscan(folder, name="part_", *, direction="CC", stated=True, **scan):
    """The log cannot state a roll. If not `stated`, it has no Postalignment either."""
    written = _simulate(folder, 1 if direction == "CC" else -1, **scan)
    geo = written.geo
    (rows, columns), pitch = geo.nDetector, geo.dDetector[0]
    acquisition = {
        "Filename Prefix": name,
        "Number Of Files": f"{len(written.angles):5}",
        "Number Of Rows": f"{rows:5}",
        "Number Of Columns": f"{columns:5}",
        "Optical Axis (line)": (rows - 1) / 2,
        "Object to Source (mm)": DSO,
        "Camera to Source (mm)": DSD,
        "Image Pixel Size (um)": 1000 * pitch * DSO / DSD,
        "Reference Intensity": WHITE,
        "Rotation Step (deg)": abs(np.rad2deg(written.angles[1] - written.angles[0])),
        "Rotation Direction": direction,
        "Flat Field Correction": "ON",
        "Camera Offset": "OFF",
        "Scanning Trajectory": "ROUND",
        "Number Of Horizontal Offset Positions": 1,
        "Number of connected scans": 1,
    }
    sections = {"System": {"Camera Pixel Size (um)": 1000 * pitch}, "Acquisition": acquisition}
    if stated:
        sections["Reconstruction"] = {"Postalignment": -geo.offDetector[1] / pitch}
    written.path /= f"{name}.log"
    _write_ini(written.path, sections)
    return _write_views(written, WHITE, lambda view: f"{name}{view:04}.tif")


def write_waygate(folder, name="part", *, stated=True, **scan):
    """The source fades by a tenth, which the .pcp table records. That has a row for 360° too."""
    written = _simulate(folder, 1, **scan)
    geo, views = written.geo, len(written.angles)
    (rows, columns), pitch = geo.nDetector, geo.dDetector[0]
    step, white = np.rad2deg(written.angles[1]), WHITE * np.linspace(1, 0.9, views + 1)
    sections = {
        "General": {"Comment": "5 µm of 100% copper"},
        "Geometry": {
            "FDD": DSD,
            "FOD": DSO,
            "VoxelSizeX": pitch * DSO / DSD,
            "VoxelSizeY": pitch * DSO / DSD,
            "CalibValue": -geo.offDetector[1] / pitch * stated,
            "cx": (columns - 1) / 2,
            "cy": (rows - 1) / 2,
            "DetectorRot": np.rad2deg(geo.rotDetector[0]) * stated,
            "Tilt": 0,
        },
        "CT": {"NumberImages": views, "RotationSector": views * step, "NoRotation": 0},
        "CalibValue": {"NumberImages": 7},
        "VSensor": {"EnableTiles": 1, "NumTiles": 1},
        "Image": {"DimX": columns, "DimY": rows, "FreeRay": WHITE},
        "Multiscan": {"Active": 0},
    }
    written.path /= f"{name}.pca"
    _write_ini(written.path, sections)
    table = ["A simulated acquisition", "ImgNr\tRotPos\tMeanGV\tTime"]
    table += [f"{k + 1}\t{k * step:.6f}\t{w:.3f}\t2020-01-01 12:00:00" for k, w in enumerate(white)]
    _write_lines(written.path.with_suffix(".pcp"), table)
    return _write_views(written, white[:-1, None, None], lambda view: f"{name}{view + 1:05}.tif")


def write_tiffs(folder, name="view", **scan):
    """Views, two flats and two darks, with uneven gain. The user must give `geo` and `angles`."""
    written = _simulate(folder, 1, **scan)
    gain = np.random.default_rng(0).uniform(0.9, 1, written.line_integrals.shape[1:])
    flat = np.rint(WHITE * gain)
    for k, noise in enumerate((-20, 20)):
        _write_image(written.path / f"flat_{k}.tif", DARK + flat + noise)
        _write_image(written.path / f"dark_{k}.tif", np.full_like(flat, DARK + noise))
    return _write_views(written, flat, lambda view: f"{name}_{view:04}.tif", DARK)


VENDORS = {"nikon": write_nikon, "skyscan": write_skyscan, "waygate": write_waygate}


@contextlib.contextmanager
def refusals_naming(folder):
    """Allows only the errors that a damaged scan may give, which name a file in its folder."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        if str(folder) not in str(error):
            raise


def _simulate(
    folder,
    sense,
    start=0,
    shifts_source=False,
    *,
    views=36,
    rows=24,
    columns=32,
    axis=0.0,
    roll=0.0,
    degrees=360,
):
    """The axis lies `axis` columns right of the panel's centre. `roll` is in radians."""
    pitch = WIDTH / columns
    geo = tt.Geometry(
        DSO=DSO,
        DSD=DSD,
        nDetector=(rows, columns),
        dDetector=(pitch, pitch),
        nVoxel=(rows, columns, columns),
        dVoxel=pitch * DSO / DSD,
        COR=-axis * pitch * DSO / DSD if shifts_source else 0.0,
        offDetector=(0, 0 if shifts_source else -axis * pitch),
        rotDetector=(roll, 0, 0),
    )
    angles = sense * np.deg2rad(start + np.arange(views) * degrees / views)
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Written(Path(folder), geo, angles, PHANTOM.projections(geo, angles).numpy(), [])


def _write_views(written, white, file_name, dark=0, mirrored=False):
    folder = written.path if written.path.is_dir() else written.path.parent
    for view, counts in enumerate(dark + white * np.exp(-written.line_integrals)):
        written.images.append(folder / file_name(view))
        _write_image(written.images[-1], counts[:, ::-1] if mirrored else counts)
    return written


def _write_image(path, counts):
    """Image files store the top row first."""
    tifffile.imwrite(path, np.rint(counts[::-1]).astype(np.uint16), metadata=None)


def _write_ini(path, sections):
    lines = []
    for name, values in sections.items():
        lines += [f"[{name}]", *(f"{key}={value}" for key, value in values.items())]
    _write_lines(path, lines)


def _write_lines(path, lines):
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode("latin-1"))
