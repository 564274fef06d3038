"""Tells torch.compile to take the operators whole.

This imports Dynamo, which takes over a second, so it is itself imported only while Dynamo traces.
"""

from typing import Any

import torch

from . import operators


# Not the operators themselves: Dynamo has already judged them by the time it imports this module.
@torch.compiler.allow_in_graph
def opaque(name: str, *arguments: Any) -> torch.Tensor:
    return getattr(operators, name)(*arguments)
