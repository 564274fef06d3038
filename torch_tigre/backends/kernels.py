"""The CUDA kernels' sources, and every set of constants that they are compiled with."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_CSRC = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"
_RAYS = ("SIDDON", "INTERPOLATED", "JOSEPH")
_REALS = ("float", "double")
_PLANAR: dict[str, tuple[Any, ...]] = {
    "WIDTH": (1, 4, 8, 16),
    "MODEL": (*_RAYS, "FDK"),
}
_OBLIQUE: dict[str, tuple[Any, ...]] = {"MODEL": _RAYS, "PARALLEL": (0, 1)}

OPTIONS = ("--std=c++17",)

# No constant depends on a scan's sizes or angles, so new ones compile nothing.
VARIANTS: dict[str, dict[str, tuple[Any, ...]]] = {
    "rays": {"MODEL": _RAYS, "REAL": _REALS, "INDEX": ("int", "Long")},
    "geometry": {
        "MODEL": (*_RAYS, "FDK"),
        "REAL": _REALS,
        "INDEX": ("int", "Long"),
        "CURVED": (0, 1),
    },
    "voxels": {"REAL": _REALS},
    "transpose": {"REAL": _REALS},
    "upright_forward": {"RAYS": (1, 2, 3, 4)},
    "upright_adjoint": {"MODEL": ("SIDDON", "JOSEPH"), "SLICES": (1, 2, 4, 8)},
    "voxel_forward": {"RAYS": (1, 2, 3, 4)},
    "voxel_oblique": {},
    "voxel_back": {"SLICES": (4, 16, 32), "UPRIGHT": (0, 1), "VECTOR": (1, 4)},
    "oblique_forward": _OBLIQUE | {"PAIRS": (0, 1)},
    "oblique_back": _OBLIQUE | {"GROUP": (1, 2)},
    "planar_forward": _PLANAR,
    "planar_back": _PLANAR,
}

_ONLY = {"PARALLEL": "SIDDON", "PAIRS": "INTERPOLATED"}  # switches that bear on one model

# Block shapes, which a kernel and its launch must agree on. Tuned on an H100.
TILES: dict[str, dict[str, int]] = {
    "upright_forward": {"COLUMNS": 4, "VIEWS": 2, "SWEEP": 8},
    "upright_adjoint": {"TILE_X": 2, "TILE_Y": 2, "PATCH": 16},
    "voxel_forward": {"COLUMNS": 2, "VIEWS": 4, "SWEEP": 4, "SPAN": 3},
    "voxel_oblique": {"ROWS": 4, "COLUMNS": 2, "SWEEP": 4},
    "oblique_forward": {"SWEEP": 4},
    "oblique_back": {"SLICES": 8, "PITCH": 3},
    "planar_forward": {"VIEWS": 2},
}


def variants(file: str) -> Iterator[dict[str, Any]]:
    """Every set of constants that a route can ask for."""
    for values in itertools.product(*VARIANTS[file].values()):
        constants = dict(zip(VARIANTS[file], values, strict=True))
        if all(constants["MODEL"] == model for name, model in _ONLY.items() if constants.get(name)):
            yield constants


def source(file: str, constants: dict[str, Any]) -> str:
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
