"""Draw the README's chart from the output of run.py.

python benchmarks/chart.py benchmark.json [more.json ...] docs/images/speed.png

Each peer is compared with our time in the same run. If several runs have it, the last one counts.
"""

import sys

import matplotlib.pyplot as plt
from libraries import OURS
from report import agrees, by_key, read
from workloads import MAIN

OPERATORS = {"Ax": "Ax", "A.T": "A.T (exact)", "Atb": 'Atb "FDK"', "fdk": "fdk"}
PEERS = {  # the name, marker and colour of each
    "astra": ("ASTRA", "o", "#0072b2"),
    "leapctype": ("LEAP", "s", "#e69f00"),
    "diffct": ("diffct", "^", "#009e73"),
    "mbirtorch": ("mbirtorch", "D", "#d55e00"),
    "nanodrr": ("nanodrr", "v", "#cc79a7"),
    "tigre": ("TIGRE", "P", "#777777"),
    "itk": ("RTK", "X", "#56b4e9"),
}


def speed_ups(results):
    """A peer's time over ours, by workload, operator and peer, where it did the same job."""
    rows, ratios = by_key(results), {}
    for (name, operator, library), row in rows.items():
        our_row = rows.get((name, operator, OURS), {})
        if library == OURS or name not in MAIN or "ms" not in row or "ms" not in our_row:
            continue
        if agrees(row):
            ratios[name, operator, library] = row["ms"] / our_row["ms"]
        else:
            print(f"Left out, since its result differs from ours: {library}, {name}, {operator}")
    return ratios


def draw_operator(axis, operator, ratios):
    """A line for each workload, with a mark for each peer, and a number over the quickest."""
    for line, name in enumerate(MAIN):
        timed = {peer: ratios[key] for peer in PEERS if (key := (name, operator, peer)) in ratios}
        for peer, ratio in reversed(timed.items()):  # The first peer is drawn on top.
            label, marker, colour = PEERS[peer]
            axis.plot(ratio, line, marker, color=colour, markersize=5, label=label)
        if timed:
            least = min(timed.values())
            text = f"{least:.2g}" if least < 10 else f"{least:.0f}"
            axis.text(least, line - 0.17, text, ha="center", fontsize=8)
    axis.axvline(1, color="black", linewidth=0.8)
    axis.set_title(OPERATORS[operator], fontsize=10)
    axis.set_xscale("log")
    axis.xaxis.set_major_formatter("{x:g}")
    axis.minorticks_off()
    axis.tick_params(left=False, labelsize=9)
    axis.grid(axis="y", color="0.9")
    axis.spines[["left", "top", "right"]].set_visible(False)


def main(*paths):
    if len(paths) < 2:
        sys.exit(__doc__)
    runs = [read(path) for path in paths[:-1]]
    ratios = {key: ratio for results in runs for key, ratio in speed_ups(results).items()}
    if not ratios:
        sys.exit("The results have no peer's time beside ours on the main workloads.")
    figure, axes = plt.subplots(
        1, len(OPERATORS), figsize=(7.8, 3.4), sharex=True, sharey=True, layout="constrained"
    )
    marks = {}
    for axis, operator in zip(axes, OPERATORS, strict=True):
        draw_operator(axis, operator, ratios)
        marks |= {mark.get_label(): mark for mark in axis.lines}
    axes[0].set_yticks(range(len(MAIN)), MAIN)
    axes[0].set_ylim(len(MAIN) - 0.6, -0.7)
    axes[0].set_xlim(min(1, *ratios.values()) / 1.6, max(10, *ratios.values()) * 1.6)
    shown = [marks[label] for label, *_ in PEERS.values() if label in marks]
    figure.legend(
        handles=shown, loc="outside upper center", ncols=len(shown), frameon=False, fontsize=9
    )
    hardware = " and ".join(dict.fromkeys(results["hardware"] for results in runs))
    caption = f"Each peer's time over ours, with the number for the quickest. {hardware}, float32."
    figure.supxlabel(caption, fontsize=9)
    figure.savefig(paths[-1])


if __name__ == "__main__":
    main(*sys.argv[1:])
