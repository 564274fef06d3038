"""`System`: an operator and the weights of its data, as the methods use them."""

import math
from typing import Any

import torch

from .._core.scan import Scan
from .._models import MODELS
from .._ops.operators import projection_model
from ..projector import Projector
from . import items
from .protocol import OnThreeAxes
from .survey import Survey


class System:
    """The methods minimise the sum of weights (A x - y)², or work towards A x = y with them.

    Attributes:
        projector: the operator if it is one, so that its geometry is known, or else None.
        weights: of the data's shape, or None for all ones.
    """

    def __init__(self, A: Projector | OnThreeAxes, weights: torch.Tensor | None = None) -> None:
        self.operator, self.weights = A, weights
        self.projector = A if isinstance(A, Projector) else None
        self.domain_shape, self.range_shape = A.domain_shape, A.range_shape
        self.given: Any = A.operator if isinstance(A, OnThreeAxes) else A
        self.batch_shape = tuple(getattr(self.given, "batch_shape", ()))
        self.is_sharded = hasattr(self.given, "from_each_rank")

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self.operator(x)

    def __getitem__(self, views: list[int]) -> "System":
        weights = None if self.weights is None else items.views_of(self.weights, views)
        return System(self.operator[views], weights)

    def weighted(self, y: torch.Tensor) -> torch.Tensor:
        return y if self.weights is None else y * self.weights

    def T(self, y: torch.Tensor) -> torch.Tensor:
        """Aᵀ(weights y), which is the adjoint for the inner product that `norm` belongs to."""
        return self.operator.T(self.weighted(y))

    def norm(self, y: torch.Tensor) -> torch.Tensor:
        """The weighted L2 norm of data, over all the processes that have some of them."""
        if self.weights is None and not self.is_sharded:
            return items.norm(y)
        return items.root(self.total(y * self.weighted(y))).to(y.dtype)

    def total(self, y: torch.Tensor) -> torch.Tensor:
        """Their sum, likewise, in float64."""
        return self.from_each_rank(items.total(y)).sum(0)

    def greatest(self, y: torch.Tensor) -> torch.Tensor:
        """Their largest value, likewise, for use on this process's views."""
        return self.for_own_views(self.from_each_rank(y.amax(items.AXES, keepdim=True)).amax(0))

    def from_each_rank(self, value: torch.Tensor) -> torch.Tensor:
        return self.given.from_each_rank(value) if self.is_sharded else value[None]

    def for_own_views(self, value: torch.Tensor) -> torch.Tensor:
        return self.given.for_own_views(value) if self.is_sharded else value

    def overrides(self, *names: str) -> bool:
        """Whether it is a subclass of `Projector` with its own form of any of these members."""
        return self.projector is not None and any(
            getattr(type(self.projector), name) is not getattr(Projector, name) for name in names
        )

    def scan(self, data: torch.device | None = None) -> Scan:
        """All the views of the projector, with their rotation axis."""
        assert self.projector is not None
        return self.projector._whole_scan(data)

    def as_it_is_now(self, data: torch.device) -> "System":
        """For a backward pass, by which time a learned geometry may have been swapped back."""
        if self.projector is None or not self.projector._is_learned():
            return self
        return System(self.projector._with_scan(self.projector._scan(data)), self.weights)

    @torch.no_grad()
    def survey(self, may_wait: bool = True) -> Survey | None:
        """None if the geometry is unknown, or out of reach."""
        return None if self.projector is None else Survey.of(self.scan(), may_wait)

    @property
    def has_thin_rays(self) -> bool:
        """Whether it is a projector that takes each pixel for a point."""
        model = self.projector and MODELS[projection_model(self.projector.projection_type)]
        return bool(model and model.follows_rays)

    @property
    def voxel_size(self) -> float:
        """The unit of length for defaults: the geometric mean over the axes of several voxels."""
        if self.projector is None:
            return 1.0
        layout = self.projector._source.layout
        sizes = [d for d, n in zip(layout.voxel_size, layout.volume_shape, strict=True) if n > 1]
        return math.prod(sizes) ** (1 / len(sizes)) if sizes else layout.voxel_size[-1]

    def unit_of_penalty(self, y: torch.Tensor) -> torch.Tensor:
        """What a penalty's default is multiplied by, to keep its balance with the data.

        That is a voxel's side squared, times a typical weight. Rays of weight zero do not count.
        """
        unit = y.new_full((*y.shape[:-3], 1, 1, 1), self.voxel_size**2)
        if self.weights is None:
            return unit
        typical = items.ratio(self.total(self.weights.square()), self.total(self.weights))
        return unit * typical.masked_fill(typical == 0, 1).to(y.dtype)
