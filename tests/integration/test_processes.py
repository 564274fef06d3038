"""Forks, DataLoader workers, DDP and Lightning. Each runs a script of programs/ in a new Python."""

import importlib.util

import pytest
import torch
from harness import PROGRAMS, Network, assert_same, both_ways, run_python, small
from scans import error


@pytest.mark.parametrize(("method", "workers"), [("fork", 4), ("spawn", 1)])
def test_workers_project_while_the_parent_trains_and_reconstructs(method, workers, device):
    output = run_python(PROGRAMS / "loader_training.py", device, method, workers)
    assert "trained for 8 steps" in output


def test_forked_ranks_keep_their_own_angles(device, tmp_path):
    networks = [Network(small(start)) for start in (0.1, 0.5)]
    x = torch.randn(2, *networks[0].A.domain_shape)
    torch.save(x, tmp_path / "x.pt")
    run_python(PROGRAMS / "forked_ranks.py", tmp_path, device)
    outputs, _, gradients = zip(*(both_ways(n, x, n.weight) for n in networks), strict=True)
    assert error(*outputs) > 0.01
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"rank{rank}.pt"), (outputs[rank], sum(gradients) / 2))


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs Lightning")
@pytest.mark.parametrize(
    ("kind", "ranks"),
    [
        ("cpu", 2),
        pytest.param("cuda", 1, marks=pytest.mark.gpu),
        pytest.param("cuda", 2, marks=pytest.mark.gpu(count=2)),
    ],
)
def test_lightning_forks_and_trains_the_example(kind, ranks, tmp_path):
    run_python(PROGRAMS / "lightning_fork.py", tmp_path, kind, ranks)
    before, after = torch.load(tmp_path / "losses.pt")
    assert after < 0.9 * before
    weights = [torch.load(tmp_path / f"rank{rank}.pt") for rank in range(ranks)]
    assert torch.equal(weights[0], weights[-1])
