"""The projection models. Both devices, the tests and the benchmark find them here.

setup.py reads this file to build the CPU back end, so it imports nothing from the package.
"""

import dataclasses


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """One header of csrc/models/, with the facts that the Python side needs.

    Attributes:
        name: what users call it.
        header, struct: where its walk and its derivative are.
        reach: how far from a voxel's centre a ray can pass and still see it, in voxels.
        follows_rays: whether it walks along each ray, or else from each voxel to its pixels.
        tuned: the families of tuned CUDA kernels that have code for it.
    """

    name: str
    header: str
    struct: str
    reach: float
    follows_rays: bool = True
    tuned: tuple[str, ...] = ()

    @property
    def definitions(self) -> str:
        """The lines that come before a CUDA kernel that is compiled for this model."""
        return (
            f"#define MODEL {self.name.upper()}\n#define REACH {float(self.reach)}f\n"
            f"#define FOLLOWS_RAYS {int(self.follows_rays)}\n"
            f'#include "models/{self.header}"\nusing Walk = tt::{self.struct};\n'
        )


_ANY = ("planar", "upright", "oblique")
SIDDON = Model("Siddon", "siddon.h", "Siddon", reach=0.5, tuned=_ANY)
INTERPOLATED = Model("interpolated", "sampled.h", "Interpolated", 1, tuned=("planar", "oblique"))
JOSEPH = Model("Joseph", "sampled.h", "Joseph", reach=1, tuned=_ANY)
FDK = Model("FDK", "voxel.h", "VoxelDriven", reach=0, follows_rays=False, tuned=_ANY)
FOOTPRINT = Model("footprint", "footprint.h", "Footprint", 1, follows_rays=False, tuned=_ANY)
# A helix's backprojection. It has views and drivers of its own, so it is not among the MODELS.
WEDGE = Model("wedge", "../wedge.h", "Wedge", reach=0, follows_rays=False)

MODELS = {model.name: model for model in (SIDDON, INTERPOLATED, JOSEPH, FOOTPRINT, FDK)}
RAY_MODELS = tuple(model for model in MODELS.values() if model.follows_rays)
PROJECTION_TYPES = tuple(name for name, model in MODELS.items() if model is not FDK)
