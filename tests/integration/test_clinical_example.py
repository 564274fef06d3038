"""The low-dose helix gives back the Hounsfield units of known tissues, in their places."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "low_dose_helix.py"

# Each has a place in the world, in mm, that is at least 16 mm from any other tissue, and its HU.
TISSUES = {
    "liver": ((72, 155, -840), 100),
    "muscle": ((12, 215, -840), 40),
    "kidney": ((-60, 122, -834), 160),
    "spine": ((12, 105, -840), 700),
    "air": ((12, 10, -840), -1000),
}


def run(device, folder, *options):
    plt.switch_backend("agg")
    figure = folder / "figure.png"
    arguments = ["--binning=8", f"--device={device}", f"--output={figure}", *options]
    hu, affine = runpy.run_path(str(EXAMPLE))["main"](arguments)
    assert hu.device.type == device
    assert plt.imread(figure)[..., :3].std() > 0.2
    return hu.cpu().numpy(), affine


def test_the_abdomen_keeps_its_hounsfield_units(device, tmp_path):
    hu, affine = run(device, tmp_path, "--model=footprint")
    world = np.stack(np.indices(hu.shape), -1) @ affine[:3, :3].T + affine[:3, 3]
    for name, (place, expected) in TISSUES.items():
        near = np.linalg.norm(world - place, axis=-1) < 9
        # The panel's pixels are 5.6 mm wide at the axis, which blurs the spine by about 1%.
        assert hu[near].mean() == pytest.approx(expected, abs=4, rel=0.015), name


def test_a_volume_from_a_file_keeps_its_hounsfield_units(device, tmp_path):
    given = np.full((40, 48, 8), -3024, np.int16)  # as scanners pad their images
    given[6:34, 8:40] = 40
    given[10:20, 12:22] = 300
    affine = np.array([[0, 6, 0, -400], [6, 0, 0, 250], [0, 0, 5, 1300], [0, 0, 0, 1]])
    np.savez(tmp_path / "patient.npz", hu=given, affine=affine)
    hu, _ = run(device, tmp_path, f"--input={tmp_path / 'patient.npz'}")
    assert hu[13:17, 15:19, 2:6].mean() == pytest.approx(300, abs=5)
    assert hu[22:30, 26:36, 2:6].mean() == pytest.approx(40, abs=5)
    assert hu[:3, :, 2:6].mean() == pytest.approx(-1000, abs=5)
