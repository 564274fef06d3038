"""`ShardedProjector`. The checks are in programs/sharded_ranks.py, which runs once for each job."""

import re

import pytest
import torch
from harness import PROGRAMS, TESTS, run_python
from programs.sharded_ranks import ANGLES, CHECKS, GEO

import torch_tigre as tt

JOBS = [
    pytest.param(
        job, id="-".join(map(str, job)), marks=[*marks, pytest.mark.xdist_group(f"ranks{i}")]
    )
    for i, (job, *marks) in enumerate(
        [
            (("gloo", 2, "cpu"),),
            (("gloo", 3, "cpu"),),
            (("gloo", 2, "cuda"), pytest.mark.gpu),
            (("nccl", 1, "cuda"), pytest.mark.gpu),
            (("nccl", 2, "cuda"), pytest.mark.gpu(count=2)),
        ]
    )
]


@pytest.fixture(scope="module", params=JOBS)
def outcomes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run_python(PROGRAMS / "sharded_ranks.py", folder, *request.param)
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(request.param[1])]


@pytest.mark.parametrize("check", CHECKS)
def test_on_every_rank(check, outcomes):
    failures = [ranks[check] for ranks in outcomes if ranks[check] is not None]
    assert not failures, "\n".join(failures)


def test_it_says_how_to_start_the_ranks():
    with pytest.raises(RuntimeError, match=r"torchrun.*init_process_group"):
        tt.distributed.ShardedProjector(GEO, ANGLES)


def test_the_documented_script_runs_under_torchrun(device):
    page = (TESTS.parent / "docs" / "distributed.md").read_text(encoding="utf-8")
    *options, script = re.search(r"^torchrun (.*)", page, re.MULTILINE)[1].split()
    assert script == "examples/sharded.py"
    options, flags = [*options, "--local-addr=127.0.0.1"], ["--backend=gloo", f"--device={device}"]
    output = run_python("-m", "torch.distributed.run", *options, TESTS.parent / script, *flags)
    errors = [float(found) for found in re.findall(r"error (\d\.\d+)", output)]
    assert len(errors) == 3
    assert errors[0] > errors[1] > errors[2]
