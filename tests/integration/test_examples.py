"""The walnut example reconstructs a walnut, and its gradient steps fit the data better."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import torch

WALNUT = Path(__file__).parents[2] / "examples" / "walnut.py"


def test_walnut(device, tmp_path, capsys):
    plt.switch_backend("agg")
    example, figure = runpy.run_path(str(WALNUT)), tmp_path / "walnut.png"
    first, refined = example["main"](
        ["--size=48", "--steps=3", f"--device={device}", f"--output={figure}"]
    )
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    assert f"device: {name}" in capsys.readouterr().out
    assert plt.imread(figure)[..., :3].std() > 0.2

    for volume in (first, refined):
        assert volume.device.type == device
        # The data's description gives 0.044/mm for the nut. Its kernel fills the inner half.
        inner = volume[12:36, 12:36, 12:36]
        assert inner[inner > 0.022].median().item() == pytest.approx(0.044, rel=0.1)
        assert volume[:6, 20:28, 4:10].mean().abs() < 0.002  # air, beside the nut's tip

    A, y = example["load"](48, device)
    before, after = ((A(x) - y).norm() / y.norm() for x in (first.clamp(min=0), refined))
    assert after < before < 0.1
    assert refined.min() >= 0
