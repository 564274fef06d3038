"""Runs a graph whose scan this process has never seen, then compiles for the first time."""

import sys
from pathlib import Path

import torch
from harness import Network, both_ways, small

folder = Path(sys.argv[1])
x = torch.load(folder / "x.pt")
both_ways(Network(small()), x.cpu())
assert "torch._dynamo" not in sys.modules, "eager use must not pay for importing the compiler"

exported = both_ways(torch.export.load(folder / "network.pt2").module(), x)
network = torch.compile(Network(small(0.77)).to(x.device), fullgraph=True, backend="aot_eager")
torch.save((exported, both_ways(network, x)), folder / "results.pt")
