"""Time torch_tigre, and whichever peers are installed, and print a table.

python benchmarks/run.py [workload ...] [--peers astra] [--json results.json]
"""

import argparse
import importlib.util
import json
from pathlib import Path

import torch
from libraries import LIBRARIES, our_geometry_gradients, our_others
from measure import median_time, peak_memory
from tqdm import tqdm
from workloads import MAIN, WORKLOADS

import torch_tigre as tt

OURS = "torch_tigre"


def data(work, device):
    """An off-centre blob, on which all models nearly agree, and its projections, with noise."""
    z, y, x = (torch.linspace(-1, 1, n + 2, device=device)[1:-1] for n in work.volume)
    blob = (-8 * ((x - 0.2) ** 2 + (y[:, None] + 0.1) ** 2 + z[:, None, None] ** 2)).exp_()
    volumes = blob * torch.rand(work.batch, *work.volume, device=device).mul_(0.02).add_(1)
    return volumes, tt.Ax(volumes, work.geo, work.angles)


def results(name, libraries, device, args):
    work = WORKLOADS[name]
    x, y = data(work, device)
    steps = tt.Ax(torch.ones_like(x), work.geo, work.angles).sum() / work.geo.dVoxel[2]
    facts = {"workload": name, "steps": float(steps), "data MiB": (x.nbytes + y.nbytes) / 2**20}
    for library in libraries:
        calls = LIBRARIES[library](work, x, y)
        if library == OURS and args.more:
            calls |= our_others(work, x, y)
        if library == OURS and args.geometry:
            calls |= our_geometry_gradients(work, x, y)
        measured = {}  # one call may stand for two operators
        for operator, call in calls.items():
            if call not in measured:
                measured[call] = figures(
                    call, y if operator == "Ax" else None, device, args.seconds
                )
            yield facts | {"library": library, "operator": operator} | measured[call]


def figures(call, expected, device, seconds):
    output, found = call(), {}
    if expected is not None and torch.is_tensor(output):  # shows that it is the same scan
        found["difference"] = float(torch.dist(output, expected) / expected.norm())
    del output
    found["ms"] = median_time(call, device, seconds)
    return found | ({"MiB": peak_memory(call)} if device == "cuda" else {})


def table(rows, libraries):
    """Markdown: ms, MiB in brackets, and for peers how many times our time that is.

    For the other workloads, ours is followed by its time for each voxel that a ray crosses, over
    that of the nearest main workload, if that ran too.
    """
    found = {(row["workload"], row["operator"], row["library"]): row for row in rows}

    def cell(key, library):
        row, ours = found.get((*key, library)), found[(*key, OURS)]
        if row is None:
            return ""
        ratio = "" if row is ours else f", {row['ms'] / ours['ms']:.1f}×"
        like = found.get((WORKLOADS[key[0]].like, key[1], OURS))
        if like and row is ours:
            ratio = f", {row['ms'] / row['steps'] * like['steps'] / like['ms']:.1f}× a step"
        return f"{row['ms']:.4g}" + (f" ({row['MiB']:.0f})" if "MiB" in row else "") + ratio

    lines = [["workload", "operator", *libraries], ["---"] * (2 + len(libraries))]
    keys = [key[:2] for key in found if key[2] == OURS]
    lines += [[*key, *(cell(key, library) for library in libraries)] for key in keys]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; or all")
    parser.add_argument("--peers", nargs="*", choices=list(LIBRARIES)[1:])
    parser.add_argument("--device", choices=["cuda", "cpu"])
    parser.add_argument("--more", action="store_true", help="other models, and fdk's backward")
    parser.add_argument("--geometry", action="store_true", help="gradients for the geometry")
    parser.add_argument("--deterministic", action="store_true", help="in torch's mode of that name")
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each figure")
    parser.add_argument("--json", type=Path, default="benchmark.json")
    args = parser.parse_args()
    names = list(WORKLOADS) if args.workloads == ["all"] else args.workloads or list(MAIN)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"workloads must be among {', '.join(WORKLOADS)}; got {sorted(unknown)}")
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    installed = [name for name in list(LIBRARIES)[1:] if importlib.util.find_spec(name)]
    libraries = [OURS, *(installed if args.peers is None else args.peers)]

    torch.manual_seed(0)
    torch.use_deterministic_algorithms(args.deterministic)
    threads = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name() if device == "cuda" else threads
    versions = {
        name: getattr(importlib.import_module(name), "__version__", None)
        for name in ("torch", *libraries)
    }
    rows = []
    for name in tqdm(names, leave=False, disable=None):  # an interrupted run keeps what it has
        rows += results(name, libraries, device, args)
        args.json.write_text(
            json.dumps({"hardware": hardware, "versions": versions, "rows": rows}, indent=1)
        )
    print(f"{hardware}: ms (MiB), times ours\n\n{table(rows, libraries)}")


if __name__ == "__main__":
    main()
