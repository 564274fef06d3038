"""Check an installed wheel. Run it outside the checkout, with the checkout's path as argument."""

import sys
from importlib.metadata import files
from pathlib import Path

import torch

import torch_tigre as tt
from torch_tigre._nvrtc.sources import Source

checkout = Path(sys.argv[1]).resolve()
assert checkout not in Path(tt.__file__).resolve().parents, tt.__file__

# A central ray through a cube of ones is as long as the cube.
geo = tt.Geometry(DSO=1000, DSD=2000, nVoxel=11, dVoxel=1, nDetector=11, dDetector=2)
torch.testing.assert_close(tt.Ax(torch.ones(11, 11, 11), geo, [0.0])[0, 5, 5].item(), 11.0)

folder = checkout / "csrc" / "cuda"
assert {folder / source.file for source in Source.every} == set(folder.rglob("*.cu"))
for source in Source.every:
    assert all("__global__" in source.text(each) for each in source.variants()), source.file

shipped = [str(path) for path in files("torch_tigre")]
assert "torch_tigre/py.typed" in shipped
assert not [path for path in shipped if "walnut" in path or path.endswith(".npz")]
print(f"The wheel runs, and holds all {len(Source.every)} CUDA sources")
