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


def test_pose_regression_learns_and_the_gradient_refines_its_guesses(device, tmp_path):
    errors = run("pose_regression.py", "--small", device, tmp_path)
    # A point that is uniform in a cube is on average 0.96 half-sides from its centre.
    degrees, millimetres = errors["mean pose"].mean(1).tolist()
    assert degrees == pytest.approx(0.96 * 30, rel=0.2)
    assert millimetres == pytest.approx(0.96 * 5, rel=0.2)
    degrees, millimetres = errors["network"].mean(1).tolist()
    assert degrees < 14
    assert millimetres < 1
    # A few guesses may be too far off to refine, so this takes the median.
    degrees, millimetres = errors["network, refined"].median(1).values.tolist()
    assert degrees < 0.6
    assert millimetres < 0.15


def test_motion_correction_finds_a_pose_a_view_from_the_data_alone(device, tmp_path):
    errors, volumes = run("motion_correction.py", "--small", device, tmp_path)
    pixels = errors.square().mean(1).sqrt()  # There is one for the start, and one for each round.
    # Shifts of 1 mm along both of the panel's axes make 4.6 pixels, and the rotations add a little.
    assert 4 < pixels[0] < 6
    assert pixels[-1] < 0.6
    assert errors[-1].max() < 1.5
    before, after = (
        (volumes[name] - volumes["Undisturbed"]).norm() for name in ("Disturbed", "Corrected")
    )
    assert after < before / 3
