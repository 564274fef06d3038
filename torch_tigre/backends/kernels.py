"""The CUDA kernels' sources, and every set of constants that they are compiled with."""

import re
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_CSRC = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"
_REALS = ("float", "double")
_WIDTHS = (1, 4, 16)

OPTIONS = ("--std=c++17",)

# No constant depends on a scan's sizes or angles, so new ones compile nothing.
VARIANTS: dict[str, dict[str, tuple[Any, ...]]] = {
    "rays": {"MODEL": ("Siddon", "Interpolated"), "REAL": _REALS, "INDEX": ("int", "Long")},
    "voxels": {"REAL": _REALS},
    "transpose": {"REAL": _REALS},
    "upright_forward": {"RAYS": (1, 2, 4)},
    "upright_adjoint": {"SLICES": (1, 2, 4, 8)},
    "planar_forward": {"WIDTH": _WIDTHS},
    "planar_back": {"WIDTH": _WIDTHS, "SIDDON": (0, 1)},
    "voxel_back": {"SLICES": (4, 16, 32), "UPRIGHT": (0, 1), "VECTOR": (1, 4)},
}

# Block shapes, which a kernel and its launch must agree on. Tuned on an H100.
TILES: dict[str, dict[str, int]] = {
    "upright_forward": {"COLUMNS": 8, "VIEWS": 4, "SWEEP": 4, "WARPS": 32, "UNROLL": 2},
    "upright_adjoint": {"TILE_X": 4, "TILE_Y": 4, "PATCH": 4, "WARPS": 32},
    "planar_forward": {"COLUMNS": 16, "VIEWS": 4},
    "voxel_back": {"PAIRS": 0, "BLOCKS": 4},
}


def source(file: str, constants: dict[str, int | str]) -> str:
    """One translation unit. Headers are pasted in, since CuPy's disk cache ignores includes."""
    seen = set()

    def paste(path: Path) -> str:
        if path.resolve() in seen:
            return ""
        seen.add(path.resolve())
        text = path.read_text(encoding="utf-8").replace("#pragma once", "")
        return re.sub(r'#include "(.+)"', lambda found: paste(path.parent / found[1]), text)

    defines = (f"#define {k} {v}\n" for k, v in (TILES.get(file, {}) | constants).items())
    return "".join(defines) + paste(_CSRC / "cuda" / f"{file}.cu")
