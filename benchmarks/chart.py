"""Draw the README's chart from the output of run.py.

python benchmarks/chart.py benchmark.json docs/images/speed.png
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from workloads import MAIN

OPERATORS = {"Ax": "Ax", "A.T": "A.T (exact)", "Atb": 'Atb "FDK"', "fdk": "fdk"}


def main(source, target):
    results = json.loads(Path(source).read_text())
    ms = {(r["workload"], r["operator"], r["library"]): r["ms"] for r in results["rows"]}
    figure, axis = plt.subplots(figsize=(7.8, 3), layout="constrained")
    for place, (operator, label) in enumerate(OPERATORS.items()):
        timed = [(i, name) for i, name in enumerate(MAIN) if (name, operator, "astra") in ms]
        gains = np.array(
            [ms[n, operator, "astra"] / ms[n, operator, "torch_tigre"] for _, n in timed]
        )
        x = [i + 0.21 * (place - 1.5) for i, _ in timed]
        bars = axis.bar(x, gains - 1, 0.2, bottom=1, label=label)
        axis.bar_label(bars, [f"{gain:.2g}" for gain in gains], fontsize=8)
    axis.axhline(1, color="black", linewidth=0.8)
    axis.set(yscale="log", ylim=(0.35, 80), ylabel="times as fast as ASTRA")
    axis.set_yticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axis.set_xticks(range(len(MAIN)), MAIN)
    axis.minorticks_off()
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(ncols=4, loc="upper right", frameon=False, fontsize=9)
    axis.set_title(f"Whole calls in float32, {results['hardware']}", fontsize=10)
    figure.savefig(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
