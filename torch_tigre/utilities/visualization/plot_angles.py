"""TIGRE's animation of the order in which subsets of views are visited."""

from typing import Any

import numpy as np

from ..._geometry.fields import numbers
from ...plotting import animate, pyplot, show


def plot_angles(
    angle_blocks: Any,
    angle_index: Any,
    savegif: Any = None,
    show_plot: bool | None = None,
    figsize: tuple[float, float] | None = None,
    interval: float = 500,
    draw_number: bool = True,
    size_marker: float | None = None,
    angles_extended: bool = True,
) -> Any:
    """Mark the views on a circle, a subset at a time, and return matplotlib's `FuncAnimation`.

    The present subset is green, and the earlier ones are red.

    Args:
        angle_blocks, angle_index: the two lists that `order_subsets` returns, or two arrays for
            one subset.
        savegif, show_plot: as for `plotimg`.
        figsize, size_marker: matplotlib's sizes of the figure and of the marks.
        interval: milliseconds from one frame to the next.
        draw_number: write each subset's number beside its views.
        angles_extended: unused. The shapes tell whether a view has one angle or three.
    """
    blocks = _first_angles(angle_blocks, angle_index)
    subset = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    places = np.stack([np.cos(np.concatenate(blocks)), np.sin(np.concatenate(blocks))], 1)

    axes = pyplot().figure(figsize=figsize).add_subplot()
    axes.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), xlabel="x", ylabel="y", aspect="equal")
    earlier, present = (axes.scatter([], [], size_marker, color=c) for c in ("red", "green"))
    labels = [
        (number, axes.text(*(0.9 * place), str(number), ha="center", va="center"))
        for number, place in zip(subset, places, strict=True)
        if draw_number
    ]

    def turn_to(frame: int) -> None:
        earlier.set_offsets(places[subset < frame])
        present.set_offsets(places[subset == frame])
        for number, label in labels:
            label.set_visible(number <= frame)

    animation = animate(axes.figure, turn_to, range(len(blocks) + 1), interval, savegif)
    show(show_plot)
    return animation


PlotAngles = plot_angles


def _first_angles(blocks: Any, indices: Any) -> list[np.ndarray]:
    """For each subset, the first Euler angle of each of its views."""
    if not isinstance(blocks, (list, tuple)) and not isinstance(indices, (list, tuple)):
        blocks, indices = [blocks], [indices]
    counts = [numbers("angle_index", index).size for index in indices]
    found = [numbers("angle_blocks", block) for block in blocks]
    fits = (n and block.size in (n, 3 * n) for block, n in zip(found, counts, strict=True))
    if not found or len(found) != len(counts) or not all(fits):
        raise ValueError(
            "angle_blocks and angle_index must list the same subsets, as order_subsets does; got "
            f"angles of shapes {[block.shape for block in found][:5]} for {counts[:5]} views."
        )
    return [block.reshape(n, -1)[:, 0] for block, n in zip(found, counts, strict=True)]
