"""The examples that learn a geometry find the one that their data was given."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, setting, device, folder):
    plt.switch_backend("agg")
    figure = folder / "figure.png"
    main = runpy.run_path(str(EXAMPLES / name))["main"]
    result = main([setting, f"--device={device}", f"--output={figure}"])
    assert plt.imread(figure)[..., :3].std() > 0.2
    return result


def test_calibration_finds_a_shift_of_three_pixels(device, tmp_path):
    found, own = run("calibration.py", "--rows=1", device, tmp_path)
    assert found == pytest.approx(3, abs=0.1)
    assert found - own == pytest.approx(3, abs=0.1)


def test_registration_finds_a_pose_five_degrees_and_millimetres_off(device, tmp_path):
    rotation, translation = run("registration.py", "--size=96", device, tmp_path).numpy()
    # Two rotations are no further apart than their rotation vectors.
    assert np.linalg.norm(np.degrees(rotation) - 5 * np.array([2, -1, 2]) / 3) < 0.1
    assert np.linalg.norm(translation - 5 * np.array([-2, 6, 3]) / 7) < 0.1
