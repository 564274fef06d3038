"""Every snippet of the README, CONTRIBUTING.md and docs/ runs, and their links lead somewhere."""

import importlib
import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from harness import run_python

import torch_tigre as tt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(python|sh|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
BENCHMARK = "python benchmarks/run.py --more"

# A shell command must begin a line of .ci/run, or stand here with the file and words that run it.
RUN_ELSEWHERE = {
    BENCHMARK: ("tests/integration/test_docs.py", "BENCHMARK.split()"),
    "sh install.sh plot": ("examples/walnut.sh", 'install.sh" plot'),
    "torchrun --standalone --nproc-per-node 2 examples/sharded.py": (
        "tests/integration/test_distributed.py",
        "sharded.py",
    ),
}


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def code(page, language):
    """The page's blocks, each on its own lines, so that a traceback points into the page."""
    text, result = read(page), ""
    for block in FENCED.finditer(text):
        if block[1] == language:
            result += "\n" * (text.count("\n", 0, block.start(2)) - result.count("\n")) + block[2]
    return result


def commands():
    lines = (line for page in PAGES for line in code(page, "sh").splitlines())
    return sorted({line.partition("#")[0].strip() for line in lines} - {""})


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_every_fence_is_python_sh_or_text_at_the_margin(page):
    assert re.findall(r"(?:```|~~~).*", FENCED.sub("", read(page))) == []


@pytest.mark.parametrize("page", [p for p in PAGES if code(p, "python")], ids=lambda p: p.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    script = code(page, "python")
    if "deepinv" in script:
        pytest.importorskip("deepinv")
    monkeypatch.chdir(tmp_path)
    if "init_process_group" in script:
        Path("page.py").write_text(script, encoding="utf-8")
        ranks = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
        run_python("-m", "torch.distributed.run", *ranks, "page.py")
    else:
        exec(compile(script, str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("command", commands())
def test_ci_runs_each_shell_command(command):
    if command in RUN_ELSEWHERE:
        file, words = RUN_ELSEWHERE[command]
        assert words in read(file)
    else:
        found = re.search(rf"^{re.escape(command)}( --.*| >.*)?$", read(".ci/run"), re.MULTILINE)
        assert found, "Run it in .ci/run, or in a test that RUN_ELSEWHERE names."


def test_the_benchmark_runs_on_tiny_scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    workloads = importlib.import_module("workloads").MAIN
    for work in workloads.values():
        for grid in ("volume", "panel"):
            monkeypatch.setattr(work, grid, tuple(min(n, 8) for n in getattr(work, grid)))
    _, script, *options = BENCHMARK.split()
    monkeypatch.setattr(sys, "argv", [script, *options, "--peers", "--seconds=1e-6"])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    rows = json.loads(Path("benchmark.json").read_text())["rows"]
    assert {row["workload"] for row in rows if row["operator"] == "Joseph"} == set(workloads)


def test_the_benchmark_of_changing_geometries_runs_on_tiny_scans(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    importlib.import_module("changing").main(["--tiny"])
    assert "| 32 radiographs, Joseph | " in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_linked_files_exist(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", re.sub(r"`+[^`]+`+", "", read(page)))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: torch_tigre\.(\w+)", read("docs/api.md"), re.MULTILINE)
    assert set(tt.__all__) - set(listed) == set()
