"""The small settings of the two trained networks and of the gradient check."""

import re
import runpy

import pytest
from harness import TESTS, run_python

PRIMAL_DUAL = TESTS.parent / "examples" / "learned_primal_dual.py"


def psnrs(output):
    (found,) = re.findall(r"FDK ([\d.]+) dB, [\w -]+ ([\d.]+) dB", output)
    return map(float, found)


def test_learned_primal_dual_beats_fdk(device, capsys):
    runpy.run_path(str(PRIMAL_DUAL))["main"](["--small", f"--device={device}"])
    fdk, learned = psnrs(capsys.readouterr().out)
    assert fdk > 25  # a baseline that works
    assert learned >= fdk + 3


@pytest.mark.parametrize(
    ("kind", "ranks"),
    [
        ("cpu", 2),
        pytest.param("cuda", 1, marks=pytest.mark.gpu),
        pytest.param("cuda", 2, marks=pytest.mark.gpu(count=2)),
    ],
)
def test_learned_primal_dual_under_torchrun(kind, ranks):
    output = run_python(
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--rdzv-conf=is_host=1",
        "--local-addr=127.0.0.1",
        PRIMAL_DUAL,
        *("--small", "--steps=40", f"--device={kind}", "--backend=gloo"),
    )
    fdk, learned = psnrs(output)
    assert learned > fdk


def test_modl_beats_fdk(device, capsys, monkeypatch):
    monkeypatch.syspath_prepend(PRIMAL_DUAL.parent)
    runpy.run_path(str(PRIMAL_DUAL.with_name("modl.py")))["main"](["--small", f"--device={device}"])
    fdk, learned = psnrs(capsys.readouterr().out)
    assert learned >= fdk + 3


def test_gradient_check(device, capsys):
    example = runpy.run_path(str(TESTS.parent / "examples" / "gradient_check.py"))
    example["main"](["--small", f"--device={device}"])
    ratios = [float(line.split("=")[1]) for line in capsys.readouterr().out.splitlines()]
    assert ratios == pytest.approx([1] * 5, abs=1e-9)
