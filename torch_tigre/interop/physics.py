"""What `to_deepinv` returns."""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys
from typing import Any

import torch
from deepinv.physics import LinearPhysics, ZeroNoise

from ..errors import check_version
from ..projector import Projector


class ProjectorPhysics(LinearPhysics):
    """A projector on deepinv's batches, which have no axis for the one slice or row of a 2D scan.

    Attributes:
        projector: the `Projector`.
        operator_norm: what the projector is divided by, 1 unless it is normalised.
    """

    def __init__(self, projector: Projector, normalize: bool, **kwargs: Any) -> None:
        image, measurement = projector.domain_shape, projector.range_shape
        if image[0] == measurement[1] == 1:
            image, measurement = image[1:], measurement[::2]
        learns_geometry = any(p is not projector.filter for p in projector.parameters())
        defaults = {
            "img_size": (1, *image),
            # deepinv's implicit backward reaches buffers only, and would skip the parameters.
            "implicit_backward_solver": not learns_geometry,
            # deepinv's own identities are lambdas, which do not pickle.
            "noise_model": ZeroNoise(noise_model=torch.as_tensor),
            "sensor_model": torch.as_tensor,
        }
        super().__init__(A=None, A_adjoint=None, **defaults | kwargs)
        device = kwargs.get("device")
        self.projector = projector.to(device=device)
        self._image, self._measurement = image, measurement
        self.operator_norm = projector.norm(device=device) if normalize else 1.0
        if not self.operator_norm:
            raise ValueError(
                "normalize=True needs a norm above 0, but every ray misses the volume. Check the "
                "geometry's offsets and units."
            )

    # deepinv hands the noise model's keywords to `A` and `A_adjoint` too.
    def A(self, x: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        """Project images to measurements."""
        y = self.projector(_reshaped("x", x, self._image, self.projector.domain_shape))
        return _scaled(y.reshape(*y.shape[:2], *self._measurement), 1 / self.operator_norm)

    def A_adjoint(self, y: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        """The exact transpose of `A`."""
        x = self.projector.T(_reshaped("y", y, self._measurement, self.projector.range_shape))
        return _scaled(x.reshape(*x.shape[:2], *self._image), 1 / self.operator_norm)

    def fbp(self, y: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        """FBP or FDK, in the units of `A`'s input. It takes the keywords of `Projector.fdk`."""
        projections = _reshaped("y", y, self._measurement, self.projector.range_shape)
        x = self.projector.fdk(projections, **kwargs)
        return _scaled(x.reshape(*x.shape[:2], *self._image), self.operator_norm)

    def A_dagger(self, y: torch.Tensor, fbp: bool = False, **kwargs: Any) -> torch.Tensor:
        """deepinv's least-squares solution, or else `fbp`. Either gets the keywords."""
        return self.fbp(y, **kwargs) if fbp else super().A_dagger(y, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the public function, and not this class."""
        to_deepinv = sys.modules[__package__].to_deepinv
        return to_deepinv, (self.projector,), {"version": 1, "module": self.__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("deepinv physics", state.get("version"), 1)
        super().__setstate__(state["module"])


def _reshaped(
    name: str, batch: torch.Tensor, theirs: tuple[int, ...], ours: tuple[int, ...]
) -> torch.Tensor:
    """B and C are required, since deepinv's solvers take the first axis for separate problems."""
    if batch.shape[2:] != theirs:
        shape = ", ".join(map(str, theirs))
        raise ValueError(
            f"{name} must have shape (B, C, {shape}); got {tuple(batch.shape)}. Data in the "
            f"Projector's layout, (..., {', '.join(map(str, ours))}), needs "
            f"{name}.reshape(-1, 1, {shape})."
        )
    return batch.reshape(*batch.shape[:2], *ours)


def _scaled(tensor: torch.Tensor, factor: float) -> torch.Tensor:
    return tensor if factor == 1 else tensor * factor
