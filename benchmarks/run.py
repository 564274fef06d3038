"""Time torch_tigre, and whichever peers are installed, and print a table.

python benchmarks/run.py [workload or group ...] [--peers astra] [--operators Ax A.T]

Each peer runs in a process of its own, after torch_tigre. A failure is recorded in place of the
figure, and the run goes on.
"""

import argparse
import importlib.util
import json
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from libraries import LIBRARIES, our_geometry_gradients, our_others
from measure import median_time, peak_memory
from workloads import GROUPS, WORKLOADS

import torch_tigre as tt

OURS, *PEERS = LIBRARIES
USUAL = ["Ax", "A.T", "Atb", "fdk"]
MORE = ["Joseph", "Joseph.T", "interpolated", "interpolated.T", "fdk backward"]
BY_ANGLES = [f"{name} by angles" for name in ("Siddon", "Joseph", "interpolated", "Atb", "fdk")]


def data(work, device):
    """An off-centre blob, on which all models nearly agree, and its projections, with noise."""
    torch.manual_seed(0)
    z, y, x = (torch.linspace(-1, 1, n + 2, device=device)[1:-1] for n in work.volume)
    blob = (-8 * ((x - 0.2) ** 2 + (y[:, None] + 0.1) ** 2 + z[:, None, None] ** 2)).exp_()
    volumes = blob * torch.rand(work.batch, *work.volume, device=device).mul_(0.02).add_(1)
    return volumes, tt.Ax(volumes, work.geo, work.angles)


def measure_workload(name, library, args):
    """A row for each operator that was asked for, and that the library has for this scan."""
    torch.use_deterministic_algorithms(args.deterministic)
    work, label = WORKLOADS[name], {"workload": name, "library": library}
    try:
        x, y = data(work, args.device)
        calls = LIBRARIES[library](work, x, y)
        if library == OURS and set(args.operators) & set(MORE):
            calls |= our_others(work, x, y)
        if library == OURS and set(args.operators) & set(BY_ANGLES):
            calls |= our_geometry_gradients(work, x, y)
        label["version"] = getattr(importlib.import_module(library), "__version__", None)
    except Exception:
        return [label | {"operator": "setup"} | failure()]
    label["data MiB"] = (x.nbytes + y.nbytes) / 2**20
    rows, measured = [], {}  # one call may stand for two operators
    for operator, call in calls.items():
        if operator in args.operators:
            if call not in measured:
                measured[call] = figures(call, y if operator == "Ax" else None, args)
            rows.append(label | {"operator": operator} | measured[call])
    return rows


def figures(call, expected, args):
    try:
        output, found = call(), {}
        if expected is not None and isinstance(output, list):
            output = torch.stack([torch.as_tensor(item).to(expected) for item in output])
        if expected is not None and torch.is_tensor(output):  # shows that it is the same scan
            found["difference"] = float(torch.dist(output, expected) / expected.norm())
        del output
        found["ms"] = median_time(call, args.device, args.seconds)
        return found | ({"MiB": peak_memory(call)} if args.device == "cuda" else {})
    except Exception:
        return failure()


def failure():
    """Print the exception that is being handled, and return it as a row's field."""
    traceback.print_exc(limit=-3)
    error = sys.exc_info()[1]
    return {"error": f"{type(error).__name__}: {error}"}


def measure_peer(names, library, args):
    """Each workload's rows, from another process: a crash or a CUDA error there spoils no other."""
    waiting = list(names)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            while waiting:
                name = waiting.pop(0)
                try:
                    rows = process.submit(measure_workload, name, library, args).result()
                except BrokenProcessPool:
                    yield [{"workload": name, "library": library, "operator": "setup"} | failure()]
                    break
                yield rows
                if any("cuda" in row.get("error", "").lower() for row in rows):
                    break


def table(rows, libraries):
    """Markdown: ms, MiB in brackets, and for peers how many times our time that is.

    Ours is followed by how many times that of the `like` workload it is for each item of the
    batch, if that ran too.
    """
    found = {(row["workload"], row["operator"], row["library"]): row for row in rows}
    ms = {key: row["ms"] for key, row in found.items() if "ms" in row}

    def cell(name, operator, library):
        key, work = (name, operator, library), WORKLOADS[name]
        if key not in ms:
            return "failed" if key in found or (name, "setup", library) in found else ""
        text = f"{ms[key]:.4g}" + (f" ({found[key]['MiB']:.0f})" if "MiB" in found[key] else "")
        if library != OURS and (ours := ms.get((name, operator, OURS))):
            return f"{text}, {ms[key] / ours:.2f}×"
        if library == OURS and (like := ms.get((work.like, operator, OURS))):
            ratio = (ms[key] / work.batch) / (like / WORKLOADS[work.like].batch)
            return f"{text}, {ratio:.2f}× {work.like}"
        return text

    lines = [["workload", "operator", *libraries], ["---"] * (2 + len(libraries))]
    keys = [key[:2] for key in found if key[2] == OURS]
    lines += [[*key, *(cell(*key, library) for library in libraries)] for key in keys]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def remarks(rows):
    """A line for each failure, and for each `Ax` that is too far from ours to be the same scan."""
    for row in rows:
        label = f"{row['library']}, {row['workload']}, {row['operator']}"
        if "error" in row:
            yield f"{label} failed: {row['error'].splitlines()[0]}"
        elif not row.get("difference", 0) < 0.05:
            yield f"{label} differs from ours by {row['difference']:.0%}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = f"the groups {', '.join(GROUPS)}; or the workloads {', '.join(WORKLOADS)}"
    parser.add_argument("workloads", nargs="*", default=["main"], help=f"of {known}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="by default, all installed")
    parser.add_argument("--operators", nargs="+", choices=USUAL + MORE + BY_ANGLES, default=USUAL)
    parser.add_argument("--device", choices=["cuda", "cpu"])
    parser.add_argument("--more", action="store_true", help="other models, and fdk's backward")
    parser.add_argument("--geometry", action="store_true", help="gradients for the geometry")
    parser.add_argument("--deterministic", action="store_true", help="in torch's mode of that name")
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each figure")
    parser.add_argument("--json", type=Path, default="benchmark.json")
    args = parser.parse_args()
    if unknown := set(args.workloads) - {*GROUPS, *WORKLOADS}:
        parser.error(f"workloads must be among {known}; got {sorted(unknown)}")
    names = (name for given in args.workloads for name in GROUPS.get(given, [given]))
    args.workloads = list(dict.fromkeys(names))
    args.operators = args.operators + MORE * args.more + BY_ANGLES * args.geometry
    args.device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if args.peers is None:
        args.peers = [name for name in PEERS if importlib.util.find_spec(name)]
    return args


def measure_all(args):
    """The rows of each library on each workload in turn."""
    for name in args.workloads:
        yield measure_workload(name, OURS, args)
    torch.cuda.empty_cache()
    for library in args.peers:
        yield from measure_peer(args.workloads, library, args)


def main():
    args, start = parse_arguments(), time.perf_counter()
    threads = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else threads
    rows, versions = [], {"torch": torch.__version__}
    for new in filter(None, measure_all(args)):  # an interrupted run keeps what it has
        rows += new
        versions |= {row["library"]: row.pop("version") for row in new if "version" in row}
        results = {"hardware": hardware, "versions": versions, "rows": rows}
        args.json.write_text(json.dumps(results, indent=1))
        done = f"{new[0]['library']} on {new[0]['workload']}"
        print(f"{time.perf_counter() - start:4.0f} s: {done}", file=sys.stderr)
    print(f"{hardware}: ms (MiB), times ours\n\n{table(rows, [OURS, *args.peers])}\n")
    print(*remarks(rows), sep="\n")
    if any("error" in row and row["library"] == OURS for row in rows):
        sys.exit("torch_tigre failed on some workloads.")


if __name__ == "__main__":
    main()
