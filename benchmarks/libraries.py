"""Each library's operators on one workload, as calls without arguments on data on the device.

An adapter takes a workload, volumes (batch, nz, ny, nx) and projections (batch, views, nv, nu).
Peers get the data in their own layout, and their outputs ready made, outside the timed call.
"""

from functools import partial

import numpy as np
import torch

import torch_tigre as tt


def ours(work, x, y):
    A = tt.Projector(work.geo, work.angles)
    transpose = A.T
    calls = {"Ax": lambda: A(x), "A.T": lambda: transpose(y), "Atb": lambda: A.Atb(y)}
    return calls | ({"fdk": lambda: A.fdk(y)} if work.circular else {})


def our_others(work, x, y):
    """The operators that no peer is a yardstick for."""
    calls = {}
    for model in ("Joseph", "interpolated"):
        A = tt.Projector(work.geo, work.angles, model)
        calls |= {model: partial(A, x), f"{model}.T": partial(A.T, y)}
    if work.circular:
        leaf = y.detach().requires_grad_()
        calls["fdk backward"] = _backward(A.fdk(leaf), leaf, x)
    return calls


def our_geometry_gradients(work, x, y):
    """The backward pass of each operator, for its angles alone."""
    if work.angles is None:
        return {}
    angles = torch.tensor(work.angles, requires_grad=True)
    calls = {
        f"{model} by angles": _backward(tt.Ax(x, work.geo, angles, model), angles, y)
        for model in ("Siddon", "Joseph", "interpolated")
    }
    for function in [tt.Atb, tt.fdk][: 1 + work.circular]:
        calls[f"{function.__name__} by angles"] = _backward(
            function(y, work.geo, angles), angles, x
        )
    return calls


def _backward(output, leaf, gradient):
    return partial(torch.autograd.grad, output, leaf, gradient, retain_graph=True)


def astra(work, x, y):
    """Its one backprojector is voxel-driven. It is the yardstick for both of ours."""
    import astra

    scan = work.vectors
    if scan.detector == "curved":
        return {}
    (nz, ny, nx), (nv, nu), w = work.volume, work.panel, scan
    ends = [
        s * n * d / 2 for n, d in zip((nx, ny, nz), scan.dVoxel[::-1], strict=True) for s in (-1, 1)
    ]
    if nz == 1:  # in 2D, its rows run down
        module, x, y = astra.projector, x[:, 0].flip(1), y[:, :, 0]
        vectors = np.hstack([v[:, :2] for v in np.hsplit(w.to_astra(), 4)[:3]])
        beam = astra.create_proj_geom("fanflat_vec", nu, vectors)
        grid = astra.create_vol_geom(ny, nx, *ends[:4])
        projector = astra.create_projector("cuda" if x.is_cuda else "line_fanflat", beam, grid)
    else:
        module, y = astra.projector3d, y.transpose(1, 2).contiguous()
        kind = "parallel3d_vec" if scan.direction is not None else "cone_vec"
        beam = astra.create_proj_geom(kind, nv, nu, w.to_astra())
        grid = astra.create_vol_geom(ny, nx, nz, *ends)
        projector = astra.create_projector("cuda3d", beam, grid)
    volumes, projections = torch.zeros_like(x), torch.zeros_like(y)

    def forward():
        for volume, out in zip(x, projections, strict=True):
            module.direct_FP(projector, volume, out=out)
        return projections[:, :, None] if nz == 1 else projections.transpose(1, 2)

    def back():
        for image, out in zip(y, volumes, strict=True):
            module.direct_BP(projector, image, out=out)

    def fdk():
        from astra.experimental import accumulate_FDK

        for image, out in zip(y, volumes, strict=True):
            ids = astra.data3d.link("-vol", grid, out), astra.data3d.link("-sino", beam, image)
            accumulate_FDK(projector, *ids)
            astra.data3d.delete(list(ids))

    has_fdk = work.circular and nz > 1 and scan.direction is None
    return {"Ax": forward, "A.T": back, "Atb": back} | ({"fdk": fdk} if has_fdk else {})


def diffct(work, x, y):
    np.row_stack = np.vstack  # which its Numba still needs
    from diffct import Projector

    scan = work.vectors
    if scan.direction is not None or scan.detector == "curved" or work.angles is None:
        return {}
    w, pitch = scan, float(work.geo.dDetector[1])
    vectors = [x.new_tensor(v) for v in (w.source, w.centre, w.u / pitch, w.v / pitch)]
    sizes = {"detector_spacing": pitch, "voxel_spacing": scan.dVoxel[2]}
    if work.volume[0] == 1:
        vectors = tuple(v[:, :2].contiguous() for v in vectors[:3])
        A = Projector(vectors, work.volume[1:], work.panel[1], beam="fan", **sizes)
        x, y = x[:, 0], y[:, :, 0]
        return {"Ax": lambda: A.project(x)[:, :, None], "A.T": lambda: A.backproject(y)}
    A, y = Projector(tuple(vectors), work.volume, work.panel[::-1], **sizes), y.mT.contiguous()
    return {"Ax": lambda: A.project(x).mT, "A.T": lambda: A.backproject(y)}


def leap(work, x, y):
    """Its default backprojector is nearly a transpose, and its voxel-driven one stands for Atb."""
    from leapctype import tomographicModels

    scan = work.vectors
    if scan.direction is not None or scan.detector == "curved" or work.angles is None:
        return {}
    (nz, ny, nx), (nv, nu), w = work.volume, work.panel, scan
    model, pitch, voxel = tomographicModels(), float(work.geo.dDetector[1]), scan.dVoxel[0]
    panel = work.views, nv, nu, voxel if nz == 1 else pitch, pitch
    if modular := bool(work.tilt or work.changes):
        vectors = w.source, w.centre, w.v / pitch, w.u / pitch
        model.set_modularbeam(*panel, *(v.astype(np.float32) for v in vectors))
    else:
        degrees = np.rad2deg(work.angles[:, 0]).astype(np.float32) + 90
        orbit = (nv - 1) / 2, (nu - 1) / 2, degrees, work.geo.DSO, work.geo.DSD
        (model.set_fanbeam if nz == 1 else model.set_conebeam)(*panel, *orbit)
    model.set_volume(nx, ny, nz, voxel, voxel)
    model.set_diameterFOV(2 * voxel * max(nx, ny))  # or it would skip the corners
    model.set_gpu(x.get_device())
    volumes, projections = torch.zeros_like(x), torch.zeros_like(y)

    def each(method, projector, images, items):
        model.set_projector(projector)
        for pair in zip(images, items, strict=True):
            method(*pair)
        return images

    calls = {
        "Ax": lambda: each(model.project, "SF", projections, x),
        "A.T": lambda: each(model.backproject, "SF", y, volumes),
        "Atb": lambda: each(model.backproject, "VD", y, volumes),
    }
    return calls | ({} if modular else {"fdk": lambda: each(model.FBP, "VD", y, volumes)})


def tigre(work, x, y):
    """Through host memory, which is the only way in for TIGRE 3.1."""
    import tigre

    if work.angles is None or work.geo.detector == "curved":
        return {}
    geo, angles = work.geo.to_tigre(), work.angles.astype(np.float32)
    x, y = x.cpu().numpy(), y.cpu().numpy()
    calls = {
        "Ax": lambda: [tigre.Ax(item, geo, angles) for item in x],
        "Atb": lambda: [tigre.Atb(item, geo, angles) for item in y],
    }
    fdk = {"fdk": lambda: [tigre.algorithms.fdk(item, geo, angles) for item in y]}
    return calls | (fdk if work.circular else {})


def itk(work, x, y):
    from rtk import rtk

    return rtk(work, x, y)


# By the module that each is imported as.
LIBRARIES = {
    "torch_tigre": ours,
    "astra": astra,
    "diffct": diffct,
    "leapctype": leap,
    "tigre": tigre,
    "itk": itk,
}
