"""What the Hypothesis tests of the kernels share: a random scanner, and float32's tolerance."""

import copy

import numpy as np
from hypothesis import strategies as st
from scans import error

import torch_tigre as tt


def scanner(draw, rng, parallel, counts, rows, most_views, most_columns):
    """A geometry without offsets, for `counts` voxels and `rows` rows, and a number of views.

    Hypothesis picks the structure. Lengths come from `rng`, so that no ray lies on a face.
    """
    voxel = rng.uniform(0.5, 2, 3) if draw(st.booleans()) else np.ones(3)
    size = counts * voxel
    # Enough rays for a norm to mean something.
    views, columns = draw(st.integers(3, most_views)), draw(st.integers(12, most_columns))
    dso = np.linalg.norm(size) * draw(st.sampled_from([0.3, 1, 3, 20])) * rng.uniform(1, 2)
    zoom = 1 if parallel else rng.uniform(1, 3)
    geo = tt.Geometry(
        mode="parallel" if parallel else "cone",
        DSO=dso,
        DSD=dso * zoom,
        nVoxel=counts,
        dVoxel=voxel,
        nDetector=(rows, columns),
        sDetector=zoom * rng.uniform(0.5, 1.6, 2) * [size[0], size[1:].max()],
    )
    return geo, views


def float32_tolerance(geo, exact, want):
    """For the float64 results `want`, which `exact(geo)` gave.

    Float32 places a ray's passage from one slice to the next by its distance from the source, and
    has its position to a few units in the last place, which matters if it grazes a face.
    """
    moved = copy.copy(geo)
    moved.offOrigin = geo.offOrigin + 2.0**-22 * (geo.sVoxel + 32 * geo.dVoxel)
    return 5e-5 + 2e-7 * geo.DSO / geo.dVoxel.min() + max(map(error, exact(moved), want))
