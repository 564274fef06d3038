"""The adapters for other libraries, as libraries.py describes them.

Peers get the data in their own layout, and if they can their outputs ready made, outside the timed
call. Those that have no batches take one item after another.
"""

import numpy as np
import torch
from measure import backward_pass
from orbits import panel_is_inside_volume, pixel_size, upright_orbit


def astra(work, x, y):
    """Its one backprojector is voxel-driven. It is the yardstick for both of ours."""
    import astra

    scan, (nz, ny, nx), (nv, nu) = work.vectors, work.volume, work.panel
    parallel, curved = scan.direction is not None, scan.detector == "curved"
    planar = nz == 1 and not curved
    if not planar and not x.is_cuda:
        return {}
    ends = [sign * size / 2 for size in scan.sVoxel[::-1] for sign in (-1, 1)]
    vectors = [scan.direction if parallel else scan.source, scan.centre, scan.u, scan.v]
    if planar:  # in 2D, its rows run down
        module, x, y = astra.projector, x[:, 0].flip(1), y[:, :, 0]
        kind, on_cpu = ("parallel_vec", "line") if parallel else ("fanflat_vec", "line_fanflat")
        beam = astra.create_proj_geom(kind, nu, np.hstack([v[:, :2] for v in vectors[:3]]))
        grid = astra.create_vol_geom(ny, nx, *ends[:4])
        projector = astra.create_projector("cuda" if x.is_cuda else on_cpu, beam, grid)
    else:
        module, y = astra.projector3d, y.transpose(1, 2).contiguous()
        kind = "parallel3d_vec" if parallel else "cyl_cone_vec" if curved else "cone_vec"
        if curved:  # the cylinder's radius
            vectors.append(np.linalg.norm(scan.centre - scan.source, axis=1, keepdims=True))
        beam = astra.create_proj_geom(kind, nv, nu, np.hstack(vectors))
        grid = astra.create_vol_geom(ny, nx, nz, *ends)
        projector = astra.create_projector("cuda3d", beam, grid)
    volumes, projections = torch.zeros_like(x), torch.zeros_like(y)
    reconstructions = torch.zeros_like(x)  # Its FDK adds to what is there.

    def forward():
        for volume, out in zip(x, projections, strict=True):
            module.direct_FP(projector, volume, out=out)
        return projections[:, :, None] if planar else projections.transpose(1, 2)

    def back():
        for image, out in zip(y, volumes, strict=True):
            module.direct_BP(projector, image, out=out)
        return (item.flip(0) for item in volumes) if planar else volumes

    def fdk():
        from astra.experimental import accumulate_FDK

        for image, out in zip(y, reconstructions, strict=True):
            ids = astra.data3d.link("-vol", grid, out), astra.data3d.link("-sino", beam, image)
            accumulate_FDK(projector, *ids)
            astra.data3d.delete(list(ids))
        return reconstructions

    whole_circle = work.circular and work.turns == 1 and np.ptp(scan.centre[:, 2]) < 1e-3
    has_fdk = kind == "cone_vec" and whole_circle
    return {"Ax": forward, "A.T": back, "Atb": back} | ({"fdk": fdk} if has_fdk else {})


def diffct(work, x, y):
    """Siddon's model and its exact transpose. Its rays end at the panel."""
    np.row_stack = np.vstack  # which its Numba still needs
    from diffct import Projector

    scan, planar = work.vectors, work.volume[0] == 1
    parallel, (dv, du) = scan.direction is not None, pixel_size(scan)
    if scan.detector == "curved" or (not planar if parallel else panel_is_inside_volume(scan)):
        return {}  # it has no native kernel for a parallel beam in 3D
    vectors = scan.direction if parallel else scan.source, scan.centre, scan.u / du, scan.v / dv
    vectors, voxel = tuple(x.new_tensor(v) for v in vectors), float(scan.dVoxel[2])
    if planar:
        vectors = tuple(v[:, :2].contiguous() for v in vectors[:3])
        sizes = {"detector_spacing": du, "voxel_spacing": voxel}
        beam = "parallel" if parallel else "fan"
        A = Projector(vectors, work.volume[1:], work.panel[1], beam=beam, **sizes)
        x, y = x[:, 0], y[:, :, 0]
        return {"Ax": lambda: A.project(x)[:, :, None], "A.T": lambda: A.backproject(y)}
    sizes = {"detector_spacing": (du, dv), "voxel_spacing": voxel}
    A, y = Projector(vectors, work.volume, work.panel[::-1], **sizes), y.mT.contiguous()
    return {"Ax": lambda: A.project(x).mT, "A.T": lambda: A.backproject(y)}


def leap(work, x, y):
    """Its default backprojector is nearly a transpose, and its voxel-driven one stands for Atb."""
    from leapctype import tomographicModels

    scan, (nz, ny, nx), (nv, nu) = work.vectors, work.volume, work.panel
    orbit, (dv, du), voxel = upright_orbit(scan), pixel_size(scan), float(scan.dVoxel[0])
    parallel, curved = scan.direction is not None, scan.detector == "curved"
    if orbit is None and (parallel or curved or panel_is_inside_volume(scan)):
        return {}
    model, panel = tomographicModels(), (work.views, nv, nu, voxel if nz == 1 else dv, du)
    if orbit is None:
        vectors = scan.source, scan.centre, scan.v / dv, scan.u / du
        model.set_modularbeam(*panel, *(v.astype(np.float32, order="C") for v in vectors))
    else:
        views = (nv - 1) / 2, (nu - 1) / 2, np.rad2deg(orbit.angles).astype(np.float32) + 90
        if parallel:
            model.set_parallelbeam(*panel, *views)
        elif nz == 1 and not curved:
            model.set_fanbeam(*panel, *views, orbit.DSO, orbit.DSD)
        else:
            climb = orbit.heights[-1] - orbit.heights[0]
            rise = climb / (orbit.angles[-1] - orbit.angles[0]) if climb else 0  # for each radian
            model.set_conebeam(*panel, *views, orbit.DSO, orbit.DSD, helicalPitch=rise)
            if curved:
                model.set_curvedDetector()
    model.set_volume(nx, ny, nz, voxel, voxel)
    model.set_diameterFOV(2 * voxel * max(nx, ny))  # or it would skip the corners
    model.set_gpu(x.get_device())
    volumes, projections = torch.zeros_like(x), torch.zeros_like(y)

    def forward():
        model.set_projector("SF")
        for out, volume in zip(projections, x, strict=True):
            model.project(out, volume)
        return projections

    def back(method, projector):
        model.set_projector(projector)
        for image, out in zip(y, volumes, strict=True):
            method(image, out)
        return volumes

    calls = {
        "Ax": forward,
        "A.T": lambda: back(model.backproject, "SF"),
        "Atb": lambda: back(model.backproject, "VD"),
    }
    has_fdk = orbit is not None and work.has_fdk
    return calls | ({"fdk": lambda: back(model.FBP, "VD")} if has_fdk else {})


def mbirtorch(work, x, y):
    """Separable footprints and their exact transpose, which its FDK uses too.

    A fan beam is a cone beam with one row. Its FDK has no weights for a short scan.
    """
    import mbirtorch

    scan, (dv, du) = work.vectors, pixel_size(work.vectors)
    if (orbit := upright_orbit(scan)) is None:
        return {}
    shape, parallel = tuple(y.shape[1:]), scan.direction is not None
    if parallel:
        model = mbirtorch.ParallelBeamModel(shape, orbit.angles)
    else:
        distances, curved = (orbit.DSD, orbit.DSO), scan.detector == "curved"
        model = mbirtorch.ConeBeamModel(shape, orbit.angles, *distances, orbit.heights, curved)
    model.set_params(delta_det_row=dv, delta_det_channel=du, use_ror_mask=False, verbose=0)
    model.set_params(recon_shape=work.volume[::-1], delta_voxel=float(scan.dVoxel[0]))
    if not parallel:
        model.set_params(recon_slice_offset=0.0)
    model.configure_devices(devices=[x.device])
    x = x.permute(0, 3, 2, 1).contiguous()  # with axes (x, y, z), its angles and columns are ours

    def each(method, items):
        return [method(item, output_sharded=True) for item in items]  # which stays on the device

    def back(method):
        volumes = each(method, y)
        return (item.permute(2, 1, 0) for item in volumes)

    calls = {"Ax": lambda: each(model.forward_project, x), "A.T": lambda: back(model.back_project)}
    has_fdk = work.circular and (parallel or (work.turns == 1 and not curved))
    return calls | ({"fdk": lambda: back(model.recon_direct)} if has_fdk else {})


def nanodrr(work, x, y):
    """Trilinear samples, as many along each ray as the volume's longest side has voxels.

    Its backward pass stands for A.T. That reads the rays which the forward pass has kept, and
    always finds the poses' gradient too.
    """
    from nanodrr.drr import render

    scan, (nv, nu) = work.vectors, work.panel
    if scan.direction is not None or scan.detector == "curved":
        return {}
    # Its camera takes (column, row, 1), counted from the panel's corner, to a ray from the source.
    to_corner = scan.centre - scan.u * nu / 2 - scan.v * nv / 2 - scan.source
    cameras = x.new_tensor(np.stack([scan.u, scan.v, to_corner], -1))
    poses = torch.eye(4, device=x.device).repeat(work.views, 1, 1)
    poses[:, :3, 3] = x.new_tensor(scan.source)
    lengths = x.new_full((work.views,), 2)  # its rays end: at twice the panel's distance
    samples = max(work.volume)
    rays = 2**25 if x.is_cuda else 2**24 // samples  # a CPU holds all their samples at once
    views = max(1, rays // (nv * nu))
    chunks = list(zip(cameras.split(views), poses.split(views), lengths.split(views), strict=True))
    volumes = [item.detach().requires_grad_() for item in x]
    subjects = [nanodrr_subject(volume, scan.dVoxel[::-1]) for volume in volumes]

    def images():
        """Each (views, 1, nv, nu), item by item and chunk by chunk."""
        return [render(item, *chunk, nv, nu, samples) for item in subjects for chunk in chunks]

    gradients = [part[:, None] for item in y for part in item.split(views)]
    return {
        "Ax": torch.no_grad()(lambda: torch.cat(images()).view_as(y)),
        "A.T": backward_pass(images, volumes, gradients),
    }


def nanodrr_subject(volume, voxel_size):
    """Attenuations (nz, ny, nx), centred on the origin. `voxel_size` is (x, y, z)."""
    from nanodrr.data import Subject

    affine = torch.diag(torch.tensor([*voxel_size, 1], dtype=torch.float32))
    affine[:3, 3] = torch.tensor(-voxel_size * (np.array(volume.shape[::-1]) - 1) / 2)
    image = volume[None, None]
    frames = affine, affine.inverse(), Subject._make_voxel_to_grid(image.shape), torch.zeros(3)
    subject = Subject(image, torch.zeros_like(image), *frames, max_label=0, convert_to_mu=False)
    return subject.to(volume.device)


def tigre(work, x, y):
    """Through host memory, which is the only way in for TIGRE 3.1."""
    import tigre

    if work.angles is None or work.vectors.detector == "curved":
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
    """RTK, on the CPU."""
    from rtk import rtk

    return rtk(work, x, y)
