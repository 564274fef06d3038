"""Tells torch.compile to take the operators whole.

This imports Dynamo, which takes over a second, so it is itself imported only while Dynamo traces.
"""

import torch

from . import operators

torch.compiler.allow_in_graph([operators.project, operators.backproject, operators.reconstruct])
