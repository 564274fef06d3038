"""The adapter for RTK's CPU filters (PyPI's itk-rtk), as libraries.py describes adapters.

RTK's scanner turns about its y axis, so its (x, y, z) are our (y, z, x). It gets as many threads as
torch has.
"""

import numpy as np
import torch
from orbits import pixel_size, upright_orbit

AXES = [1, 2, 0]  # ours, in RTK's order


def rtk(work, x, y):
    """Joseph's model and its transpose, the voxel-driven backprojector of its FDK, and that FDK."""
    scan = work.vectors
    if x.is_cuda or scan.direction is not None or scan.detector == "curved":
        return {}
    if min(work.volume + work.panel) < 2:  # it interpolates only between two slices or rows
        return {}
    import itk
    from itk import RTK

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
    Image, Point, Vector = itk.Image[itk.F, 3], itk.Point[itk.D, 3], itk.Vector[itk.D, 3]
    geometry, (dv, du) = RTK.ThreeDCircularProjectionGeometry.New(), pixel_size(scan)
    for view in zip(scan.source, scan.centre, scan.u / du, scan.v / dv, strict=True):
        source, centre, u, v = (ours[AXES].tolist() for ours in view)
        if not geometry.AddProjection(Point(source), Point(centre), Vector(u), Vector(v)):
            return {}

    voxel, pixel = np.asarray(scan.dVoxel)[::-1][AXES], np.array([du, dv, 1])
    volumes = [as_image(item.permute(2, 0, 1), voxel) for item in x]
    projections = [as_image(item, pixel) for item in y]

    def each(kind, sources, like):
        """A filter's output for each source. It adds to its first input, so that one is zeros."""
        results = []
        for source in sources:
            zeros, stage = RTK.ConstantImageSource[Image].New(), kind.New()
            zeros.SetInformationFromImage(like)
            stage.SetInput(0, zeros.GetOutput())
            stage.SetInput(1, source)
            stage.SetGeometry(geometry)
            stage.Update()
            results.append(itk.array_view_from_image(stage.GetOutput()))
        return results

    def forward():
        return each(RTK.JosephForwardProjectionImageFilter[Image, Image], volumes, projections[0])

    def back(kind):
        results = each(kind, projections, volumes[0])
        return (torch.from_numpy(item).permute(1, 2, 0) for item in results)

    calls = {
        "Ax": forward,
        "A.T": lambda: back(RTK.JosephBackProjectionImageFilter[Image, Image]),
        "Atb": lambda: back(RTK.FDKBackProjectionImageFilter[Image, Image]),
    }
    # Its weights for short scans and offset panels are filters of their own.
    if work.circular and work.turns == 1 and upright_orbit(scan) is not None:
        calls["fdk"] = lambda: back(RTK.FDKConeBeamReconstructionFilter[Image])
    return calls


def as_image(tensor, spacing):
    """A tensor's copy as an ITK image, centred on the origin. `spacing` starts at the last axis."""
    import itk

    image = itk.image_from_array(tensor.contiguous().numpy())
    image.SetSpacing(spacing.tolist())
    image.SetOrigin((-spacing * (np.array(tensor.shape[::-1]) - 1) / 2).tolist())
    return image
