"""Print the table of results that run.py has written.

python benchmarks/report.py benchmark.json [--before earlier.json]
"""

import argparse
import json
from pathlib import Path

from libraries import OURS
from workloads import WORKLOADS

# Different models agree to a few percent on the benchmark's smooth data. A mirrored or turned scan
# differs by tens of percent.
TOLERANCE = 0.1


def read(path):
    return json.loads(Path(path).read_text())


def by_key(results):
    """The rows by workload, operator and library."""
    return {(row["workload"], row["operator"], row["library"]): row for row in results["rows"]}


def agrees(row):
    """Whether a peer's result was near enough to ours to show that it did the same job."""
    return row.get("difference", 0) < TOLERANCE


def table(results, before=None):
    """Markdown, with a column for each library, and one for our times in the earlier results."""
    found, earlier = by_key(results), by_key(before) if before else {}
    peers = list(dict.fromkeys(library for *_, library in found if library != OURS))
    lines = [["workload", "operator", OURS, *["before"] * bool(before), *peers]]
    lines.append(["---"] * len(lines[0]))
    for name, operator in dict.fromkeys(key[:2] for key in found):
        our_row = found.get((name, operator, OURS), {})
        others = [earlier.get((name, operator, OURS), {})] if before else []
        others += [found.get((name, operator, peer), {}) for peer in peers]
        cells = [_our_cell(our_row, found), *(_other_cell(row, our_row) for row in others)]
        lines.append([name, operator, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(row):
    if "ms" not in row:
        return "failed" if row else ""
    ms = f"{row['ms']:.3g}" if row["ms"] < 100 else f"{row['ms']:.0f}"
    return f"{ms} ({row['MiB']:.0f})" if "MiB" in row else ms


def _our_cell(row, found):
    """With how many times as long an item takes as one of the `like` workload, if that ran too."""
    work = WORKLOADS.get(row.get("workload"))
    like = found.get((work.like, row["operator"], OURS), {}) if work else {}
    if "ms" not in row or "ms" not in like:
        return _cell(row)
    ratio = (row["ms"] / work.batch) / (like["ms"] / WORKLOADS[work.like].batch)
    return f"{_cell(row)}, {ratio:.2f}× {work.like}"


def _other_cell(row, our_row):
    """With how many times our time it is."""
    if "ms" not in row or "ms" not in our_row:
        return _cell(row)
    return f"{_cell(row)}, {row['ms'] / our_row['ms']:.2f}×" + ("" if agrees(row) else ", differs")


def remarks(results):
    """A line for each failure, and for each result that is too far from ours to be the same job."""
    yield from results.get("notes", [])
    for row in results["rows"]:
        label = f"{row['library']}, {row['workload']}, {row['operator']}"
        if "error" in row:
            yield f"{label} failed: {row['error'].splitlines()[0][:200]}"
        elif not agrees(row):
            yield f"{label} differs from ours by {row['difference']:.0%}"


def report(results, before=None):
    heading = f"{results['hardware']}: ms (MiB beyond input and output), and ratios of times"
    return "\n".join([heading, "", table(results, before), "", *remarks(results)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=read)
    parser.add_argument("--before", type=read, help="the results of an earlier torch_tigre")
    print(report(**vars(parser.parse_args())))
