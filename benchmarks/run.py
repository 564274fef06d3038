"""Time torch_tigre, and whichever peers are installed, and print a table.

python benchmarks/run.py                                    # the six main workloads
python benchmarks/run.py all --peers astra --more main      # every scan, beside ASTRA
python benchmarks/run.py cone512 --peers --operators Joseph Joseph.T "fdk backward"
python benchmarks/run.py cone256 --peers --operators interpolated --shared-kib 64  # as on a T4

To compare two versions of torch_tigre, run this with the other's tree on PYTHONPATH, and then pass
the JSON of that run as --before.

Each library runs in a process of its own. A failure is recorded in place of the figure, and the run
goes on. The JSON is written after each figure, so an interrupted run keeps what it has.
"""

import argparse
import importlib.util
import json
import sys
import time
from contextlib import closing
from pathlib import Path

import torch
from libraries import BY_ANGLES, MORE, OURS, PEERS, USUAL
from report import read, report
from worker import Worker
from workloads import GROUPS, WORKLOADS

import torch_tigre as tt


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = f"the groups {', '.join(GROUPS)}; or the workloads {', '.join(WORKLOADS)}"
    add = parser.add_argument
    add("workloads", nargs="*", default=["main"], help=f"any of {known}")
    add("--peers", nargs="*", choices=PEERS, help="by default, all that are installed")
    add("--operators", nargs="+", choices=USUAL + MORE + BY_ANGLES, default=USUAL)
    add(
        "--more",
        nargs="*",
        metavar="WORKLOAD",
        help="add the other models and the backward pass of fdk, on all workloads or on these",
    )
    add("--geometry", action="store_true", help="add the gradients for the geometry")
    add("--device", choices=["cuda", "cpu"])
    add("--deterministic", action="store_true", help="run in torch's mode of that name")
    add("--shared-kib", type=int, help="the shared memory that our blocks may use: 64 on a T4")
    add("--seconds", type=float, default=0.3, help="the time to spend repeating each call")
    add("--timeout", type=float, default=600, help="the seconds after which a figure is given up")
    add("--peer-seconds", type=float, default=1800, help="the most to spend on each peer in all")
    add("--json", type=Path, default="benchmark.json", help="where to write the results")
    add("--before", type=Path, help="the results of an earlier torch_tigre, to print beside these")
    args = parser.parse_args()

    def expanded(names):
        if unknown := set(names) - {*GROUPS, *WORKLOADS}:
            parser.error(f"workloads must be among {known}; got {sorted(unknown)}")
        return list(dict.fromkeys(name for given in names for name in GROUPS.get(given, [given])))

    args.workloads = expanded(args.workloads)
    args.more = [] if args.more is None else expanded(args.more) or args.workloads
    args.device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if args.shared_kib is not None and (args.shared_kib < 48 or args.device != "cuda"):
        parser.error(f"--shared-kib needs a GPU, and at least 48; got {args.shared_kib}")
    if args.peers is None:
        args.peers = [name for name in PEERS if importlib.util.find_spec(name)]
    return args


def operators_of(library, name, args):
    """The operators to time on the named workload. Peers are yardsticks for the usual ones only."""
    chosen = args.operators + MORE * (name in args.more) + BY_ANGLES * args.geometry
    return [operator for operator in dict.fromkeys(chosen) if library == OURS or operator in USUAL]


def measure_library(library, args, results):
    """Add the library's rows to the results, and save them as they grow."""
    start = time.perf_counter()
    deadline = start + (float("inf") if library == OURS else args.peer_seconds)
    with closing(Worker(library, args)) as worker:
        for name in args.workloads:
            for operator in operators_of(library, name, args):
                if (left := deadline - time.perf_counter()) <= 0:
                    results["notes"].append(f"{library} ran out of time at {name}, {operator}.")
                    return
                found = worker.measure(name, WORKLOADS[name], operator, min(args.timeout, left))
                if found is None:
                    continue
                if "version" in found:
                    results["versions"][library] = found.pop("version")
                label = {"workload": name, "operator": operator, "library": library}
                results["rows"].append(label | found)
                save(results, args.json)
                if found.get("stopped"):  # The next operator would most likely lose a process too.
                    break
            print(f"{library}, {time.perf_counter() - start:.0f} s: {name}", file=sys.stderr)


def save(results, path):
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps(results, indent=1))
    unfinished.replace(path)


def main():
    args = parse_arguments()
    before = read(args.before) if args.before else None
    threads = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else threads
    if args.shared_kib:
        hardware += f", with {args.shared_kib} KiB of shared memory"
    print(f"torch_tigre is imported from {Path(tt.__file__).parent}", file=sys.stderr)
    versions = {"torch": torch.__version__}
    results = {"hardware": hardware, "versions": versions, "notes": [], "rows": []}
    for library in [OURS, *args.peers]:
        measure_library(library, args, results)
        save(results, args.json)
    print(report(results, before), flush=True)
    if any("error" in row and row["library"] == OURS for row in results["rows"]):
        sys.exit("torch_tigre failed on some workloads.")


if __name__ == "__main__":
    main()
