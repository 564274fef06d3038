"""`Operator`: which linear map is applied, and where. Exported graphs store it."""

import dataclasses
import functools
import json
from typing import Any

from .._analytic.prefilter import Prefilter, input_shape
from .._analytic.rebinning import Rebinning, known_wedge
from .._core.scan import Scan
from .._models import MODELS, WEDGE, Model
from ..errors import check_version
from .placement import Placement

FORMAT = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """Untransposed, a model takes volumes to projections, and a prefilter takes those to its rows.

    With both, the transpose is the whole of FDK. That is for a helix, and for host data, of which
    each piece is filtered where it is backprojected. Make one with `of`.
    """

    model: Model | None
    prefilter: Prefilter | Rebinning | None
    placement: Placement | None

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of(
        model: Model | None,
        prefilter: Prefilter | Rebinning | None = None,
        placement: Placement | None = None,
    ) -> "Operator":
        return Operator(model, prefilter, placement)

    @functools.cached_property
    def text(self) -> str:
        return json.dumps([FORMAT, self.model and self.model.name, self.prefilter, self.placement])

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def decode(text: str) -> "Operator":
        version, *fields = json.loads(text)
        check_version("operator", version, FORMAT)
        return Operator.from_fields(*fields)

    @staticmethod
    def from_fields(model: str | None, prefilter: Any, placement: Any) -> "Operator":
        """From its fields as JSON gives them back."""
        models = {**MODELS, WEDGE.name: WEDGE}
        if model is not None and model not in models:
            raise ValueError(
                f"This graph uses the projection model {model!r}, and this release has "
                f"{', '.join(MODELS)}. Upgrade torch_tigre."
            )
        kind = Rebinning if len(prefilter or ()) == len(Rebinning._fields) else Prefilter
        return Operator.of(
            None if model is None else models[model],
            prefilter and kind._make([*prefilter[:-1], tuple(prefilter[-1])]),
            placement and Placement(*placement),
        )

    def shapes(self, scan: Scan, transposed: bool) -> tuple[tuple[int, ...], ...]:
        """The last three axes of the input, and of the output."""
        views = known_wedge(scan).shape if self.model is WEDGE else scan.projection_shape
        pair = scan.volume_shape, views
        if self.prefilter:
            given = input_shape(scan, self.prefilter.views)
            pair = (pair[0], given) if self.model else (given, self.prefilter.output_shape(scan))
        return pair[::-1] if transposed else pair
