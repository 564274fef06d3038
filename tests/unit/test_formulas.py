"""A formula is written once and run in three ways, which must agree: NumPy, torch, and a kernel."""

import ctypes
import dataclasses
import functools

import numpy as np
import pytest
import torch
from recording import GPUS, Launch, OnGpu, Recorder, check, launching_with, record
from scans import quietly, tiny, turn
from scipy.spatial.transform import Rotation

import torch_tigre as tt
from torch_tigre._analytic import panel, tilt
from torch_tigre._backends import tables
from torch_tigre._backends.grid import grid
from torch_tigre._core.scan import Part
from torch_tigre._formulas.device import FORMULAS
from torch_tigre._formulas.formula import _OneNode
from torch_tigre._geometry import free_orbit, motion, orbit, rays
from torch_tigre._geometry.reading import read_scan
from torch_tigre._models import SIDDON
from torch_tigre._nvrtc.sources import _CSRC

VIEWS = 5
ANGLES = np.stack([turn(VIEWS, 0.3), np.linspace(-0.3, 0.4, VIEWS), np.linspace(0.2, 1, VIEWS)], 1)
SKEW = {"dVoxel": (2, 0.7, 1.3), "offOrigin": (0.4, -1, 0.7), "rotDetector": (0.2, -0.15, 0.1)}
KINDS = {"flat": {}, "curved": {"detector": "curved"}, "parallel": {"mode": "parallel"}}


def _cases():
    """Each formula by name, with arguments as (views, width) arrays, or as one row for all."""
    rng = np.random.default_rng(0)

    def noise(width):
        return rng.uniform(-1, 1, (VIEWS, width))

    axis = np.array([0.05, -0.02, 1]) / np.linalg.norm([0.05, -0.02, 1])
    scans = {
        kind: quietly(read_scan)(tiny(**SKEW, **fields), ANGLES) for kind, fields in KINDS.items()
    }
    for kind, scan in scans.items():
        vectors, settings = scan.vectors, tables._settings(scan.layout)
        fields = (
            *map(noise, (1, 2, 3, 2, 3, 1)),
            61 + noise(1),
            117 + noise(1),
            np.array([1.9, 1.6]),
        )
        yield f"{kind} orbit", orbit.FORMULAS[kind], fields
        yield f"{kind} rays", rays._FORMULAS[kind], (vectors, noise(2), np.array([1, 2, 3, 9.0]))
        yield f"{kind} pose", tables._FORMULAS[kind].pose, (vectors, settings)
        spoilt = vectors.copy()
        spoilt[1, 4], spoilt[3, 6:9] = np.nan, 0
        guarded = spoilt, settings, vectors[0], np.array([3.5, 2.0**-20])
        yield f"{kind} guarded pose", tables._FORMULAS[kind].guarded, guarded
        tilted = np.arange(VIEWS)[:, None] % 2.0
        yield f"{kind} terms", panel._TERMS[kind], (vectors, vectors[:1], axis, tilted)
        shifts = noise(1), noise(1)
        yield f"{kind} extension", panel.EXTENDED[kind], (vectors, axis, tilted, *shifts)
    for kind, formula in zip(("flat", "parallel"), tilt._SIDES, strict=True):
        yield f"{kind} side", formula, (scans[kind].vectors, np.array([0.6, 0, 0.8]))
    four = np.split(scans["flat"].vectors[:, :12], 4, 1)
    for name, formula in zip(("cone", "parallel"), free_orbit.FORMULAS, strict=True):
        yield f"{name} vectors", formula, (*four, np.array([0.3, -0.2, 0.5]))
    poses = np.tile(np.eye(4), (VIEWS, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(noise(3)).as_matrix(), noise(3)
    poses[1, :3, :3] += rng.uniform(-0.01, 0.01, (3, 3))  # so that it is made orthonormal
    turns = {"vector": noise(3), "matrix": poses[:, :3, :3], "pose": poses}
    for name, rotation in turns.items():
        rows = rotation.reshape(VIEWS, -1)
        arguments = rows, noise(3), *four, np.array([1, 2e-3])
        yield f"motion by a {name}", motion.FORMULAS[rows.shape[1]], arguments


def _with_compositions(cases):
    """Adds each formula that `Formula.then` has made. Its arguments come from its two parts."""
    cases = list(cases)
    for name, inner, arguments in cases:  # which grows, so that longer chains are found too
        for other, outer, more in list(cases):
            if both := inner._followed_by.get(outer):
                rest = more[len(inner.result_widths) :]
                cases.append((f"{name}, then {other}", both, (*arguments, *rest)))
    return cases


CASES = {name: (formula, arguments) for name, formula, arguments in _with_compositions(_cases())}
DIFFERENTIABLE = [name for name, (formula, _) in CASES.items() if formula.differentiable]


def _strided(tensor):
    return tensor.repeat_interleave(2, -1).mT.contiguous().mT[..., ::2]


# What becomes of the first argument, and of the others that are tensors.
FORMS = {
    "plain": (torch.clone, torch.clone),
    "not contiguous": (_strided, _strided),
    "float32": (torch.Tensor.float, torch.Tensor.float),
    "one batch axis": (lambda t: torch.stack([t, t.flip(0)]), torch.clone),
    "many rows": (lambda t: t.repeat(40, 1, 1), torch.clone),
    "two batch axes": (
        lambda t: torch.stack([t, t.flip(0)])[:, None],
        lambda t: torch.stack([t, t.roll(1, 0), t.roll(2, 0)]),
    ),
}


def crossed(names, forms):
    """A composition adds only arithmetic to its parts, so it is tried in the last form alone."""
    forms = list(forms)
    cases = [(name, form) for name in names for form in (forms[-1:] if "then" in name else forms)]
    return pytest.mark.parametrize(("name", "form"), cases)


def arguments_of(name, form, device):
    """Those with an axis of views become tensors, and the rest stay as they are."""
    return [
        FORMS[form][i > 0](torch.tensor(a, device=device)) if np.ndim(a) > 1 else a
        for i, a in enumerate(CASES[name][1])
    ]


def as_arrays(arguments):
    return [a.detach().cpu().double().numpy() if torch.is_tensor(a) else a for a in arguments]


def assert_close(got, want, tolerance=1e-10):
    """Each column is measured against its own size."""
    for first, second in zip(as_arrays(got), as_arrays(want), strict=True):
        assert first.shape == second.shape
        assert np.isfinite(second).all()
        size = np.abs(second).reshape(-1, second.shape[-1]).max(0) + 0.01
        np.testing.assert_allclose(first / size, second / size, rtol=0, atol=tolerance)


def test_every_formula_has_a_case():
    assert {formula for formula, _ in CASES.values()} == set(FORMULAS)


@crossed(CASES, FORMS)
def test_the_values_agree(name, form, device):
    formula, arguments = CASES[name][0], arguments_of(name, form, device)
    want = formula(*as_arrays(arguments))
    assert [result.shape[-1] for result in want] == formula.result_widths
    for got in formula(*arguments), formula.by_torch(arguments):
        assert {(result.dtype, result.device.type) for result in got} == {(torch.float64, device)}
        assert_close(got, want)


def derivatives(formula, arguments, count):
    """The results' rates and the gradients of the first inputs, for seeded rates and weights."""
    generator = torch.Generator().manual_seed(0)
    shape = formula.values(arguments)[0].shape[:-1]
    rates, *by_results = (
        torch.randn(*shape, width, generator=generator).double().to(arguments[0].device)
        for width in (count, *formula.result_widths)
    )
    found = formula.values(arguments, rates=rates), formula.gradients(arguments, by_results, count)
    return rates, by_results, *found


@crossed(DIFFERENTIABLE, ["not contiguous", "float32", "many rows", "two batch axes"])
def test_the_derivatives_agree_with_autograd(name, form, device):
    """On the CPU those of few rows come from a complex step, and on a GPU from dual numbers."""
    formula, arguments = CASES[name][0], arguments_of(name, form, device)
    rates, by_results, moving, gradients = derivatives(formula, arguments, sum(formula.widths))
    leaves = [
        torch.tensor(np.array(a)).expand(*rates.shape[:-1], -1).requires_grad_()
        for a in as_arrays(arguments)
    ]
    by_results = [by.cpu() for by in by_results]
    total = sum((r * by).sum() for r, by in zip(formula.by_torch(leaves), by_results, strict=True))
    want = torch.cat(torch.autograd.grad(total, leaves, materialize_grads=True), -1)
    assert want.any()
    assert_close([gradients], [want])
    # The rates of the results, seen through the random weights, must give the same for each row.
    seen = sum((r.cpu() * by).sum(-1, True) for r, by in zip(moving, by_results, strict=True))
    assert_close([seen], [(want * rates.cpu()).sum(-1, True)])


@crossed([name for name in DIFFERENTIABLE if "then" not in name], ["float32", "two batch axes"])
def test_a_call_gives_each_argument_a_gradient_of_its_own_shape_and_type(name, form, device):
    """Only the last result is used, and on a GPU the backward pass is the kernel's."""
    formula, arguments = CASES[name][0], arguments_of(name, form, device)
    leaves = [a.requires_grad_() for a in arguments if torch.is_tensor(a)]
    got, want = (
        torch.autograd.grad(results[-1].sin().sum(), leaves, materialize_grads=True)
        for results in (formula(*arguments), formula.by_torch(arguments))
    )
    assert [(g.shape, g.dtype) for g in got] == [(leaf.shape, leaf.dtype) for leaf in leaves]
    assert_close(got, want, 1e-5 if form == "float32" else 1e-8)


@pytest.mark.parametrize("field", ["rotation", "matrix"])
def test_a_motion_can_be_differentiated_twice(field, device):
    geo = tt.VectorGeometry.from_geometry(tiny(), turn(2, 0.3))
    numbers = torch.tensor([0.3, -0.2, 0.5, 1, 2, -1], dtype=torch.float64, device=device)

    def vectors(numbers):
        if field == "rotation":
            moved = geo.moved(rotation=numbers[:3], translation=numbers[3:])
        else:
            skew = torch.linalg.cross(torch.eye(3).to(numbers), numbers[None, :3])
            top = torch.cat([torch.linalg.matrix_exp(skew), numbers[3:, None]], 1)
            moved = geo.moved(matrix=torch.cat([top, torch.eye(4).to(numbers)[3:]]))
        return torch.cat([moved.source, moved.u])

    assert torch.autograd.gradcheck(vectors, numbers.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(vectors, numbers, fast_mode=True)


@pytest.mark.parametrize("name", CASES)
def test_a_formulas_launches_suit_its_kernels(name):
    formula, arguments = CASES[name][0], arguments_of(name, "two batch axes", "cpu")
    arguments[0] = arguments[0].as_subclass(OnGpu)
    (launch,) = record(formula.values, arguments)
    rows = np.prod(np.broadcast_shapes(*(np.shape(a)[:-1] for a in arguments)))
    assert (launch.name, launch.blocks) == ("values", -(-rows // launch.threads[0]))
    if formula.differentiable:
        forward, backward = record(derivatives, formula, arguments, 7)[1:]
        assert forward.blocks * forward.threads[0] >= rows
        assert backward.blocks * backward.threads[0] >= 7 * rows


@pytest.mark.parametrize("batch", [(), (2,), (2, 1)])
def test_no_rows_take_no_launch(batch):
    """`A.rays` gives a formula none if its index is empty."""
    arguments = torch.ones(*batch, 0, 18).as_subclass(OnGpu), torch.ones(0, 2), (0.0, 0.0, 0.0, 1.0)
    with launching_with(Recorder(GPUS["H100"])) as recorder:
        results = CASES["flat rays"][0].values(arguments)
    assert [result.shape for result in results] == [(*batch, 0, 3)] * 2
    assert not recorder.launches


# The formula kernels' threads share nothing, so a loop over them can stand for a launch.
_AS_A_LOOP = """
#define __global__
#define __launch_bounds__(threads)
struct { unsigned x; } blockIdx, blockDim, threadIdx;
%s
extern "C" void launch(int blocks, int threads, const Call* call, Long count, double* rates,
                       double* gradients) {
  blockDim.x = threads;
  for (int i = 0; i < blocks * threads; ++i) {
    blockIdx.x = i / threads, threadIdx.x = i %% threads;
#if DIFFERENTIABLE
    if (count) derivatives(*call, count, rates, gradients);
#endif
    if (!count) values(*call);
  }
}
"""


def slopes(results, leaves):
    """The gradients of a loss on the last result, and those of a loss on these in turn."""
    loss = results[-1].sin().sum()
    plain = torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
    first = torch.autograd.grad(loss, leaves[0], create_graph=True)[0]
    return *plain, *torch.autograd.grad(first.square().sum(), leaves, materialize_grads=True)


@pytest.mark.parametrize(
    "name", ["motion by a pose", "curved orbit, then curved pose", "flat guarded pose"]
)
def test_the_kernels_source_gives_the_same_on_the_host(name, compiled):
    """This runs the packing of the arguments, the traced source, and its node of autograd."""
    formula, build = CASES[name][0], functools.cache(compiled)

    def launcher(*arguments):
        launch = Launch(*arguments)
        check(launch, GPUS["H100"])
        call, count, *tensors = (*launch.arguments, 0, 0, 0)[:4]
        addresses = [t.data_ptr() if torch.is_tensor(t) else t for t in tensors]
        wide = map(ctypes.c_int64, (call.ctypes.data, count, *addresses))
        library = build(_AS_A_LOOP % launch.source.text(launch.constants))
        library.launch(launch.blocks, *launch.threads, *wide)

    for form in FORMS:
        plain = arguments_of(name, form, "cpu")
        claimed = [plain[0].as_subclass(OnGpu), *plain[1:]]
        with launching_with(launcher):
            assert_close(formula.values(claimed), formula.values(plain))
            rounded = formula.values(claimed, torch.float32)
            assert rounded[0].dtype == torch.float32
            assert_close(rounded, formula.values(plain), 1e-6)
            for count in (formula.widths[0], sum(formula.widths)) * formula.differentiable:
                got, want = (derivatives(formula, a, count) for a in (claimed, plain))
                assert_close([*got[2], got[3]], [*want[2], want[3]])
            if formula.differentiable and form != "float32":
                leaves = [a.requires_grad_() for a in claimed if torch.is_tensor(a)]
                got, want = (
                    slopes(results, leaves)
                    for results in (_OneNode.apply(formula, *claimed), formula.by_torch(claimed))
                )
                assert_close(got, want, 1e-8)


def evaluated(compiled, expressions, data=b""):
    """C++ expressions about core.h, in which `g` is the Grid that `data` holds."""
    lines = "".join(f"*out++ = {expression};\n" for expression in expressions)
    library = compiled(
        f'#include <stddef.h>\n#include "{_CSRC}/core.h"\nusing namespace tt;\n'
        f'extern "C" void evaluate(Grid& g, double* out) {{\n{lines}}}'
    )
    results = (ctypes.c_double * len(expressions))()
    library.evaluate(ctypes.create_string_buffer(data, 1024), results)
    return dict(zip(expressions, results, strict=True))


def test_the_tables_put_a_poses_fields_where_the_struct_has_them(compiled):
    """Each field of `_Rays` is given a number of its own, and looked for in the row."""
    vectors = [[[first + 3 * i + j for j in range(3)] for i in range(3)] for first in (100, 200)]
    functions = [[first + j for j in range(4)] for first in (500, 600, 700, 800)]
    row = tables._Rays(*vectors, 300, (401, 402), functions, None).pose(unusable=403)
    marks = {"start": 300, "bend": 401, "lift": 402, "unusable": 403}
    for field, first in ("origin", 100), ("direction", 200):
        marks |= {f"{field}.centre.x": first, f"{field}.per_u.y": first + 4}
        marks |= {f"{field}.per_v.z": first + 8}
    for field, first in ("column", 500), ("row", 600), ("scale", 700), ("depth", 800):
        marks |= {f"{field}.x": first, f"{field}.constant": first + 3}
    places = {field: row.index(mark) for field, mark in marks.items()}
    runs = {
        f: getattr(tables, f.upper())
        for f in ("origin", "direction", "column", "row", "scale", "depth")
    }

    want = {}
    for real, size in ("float", 4), ("double", 8):
        pose = f"Pose<{real}>"
        want[f"sizeof({pose})"] = size * tables.POSE
        want |= {f"offsetof({pose}, {field})": size * place for field, place in places.items()}
        for field, run in runs.items():
            want[f"offsetof({pose}, {field})"] = size * run.start
            want[f"sizeof({pose}::{field})"] = size * (run.stop - run.start)
    assert (len(row), places["start"]) == (tables.POSE, tables.START)
    assert evaluated(compiled, want) == want


def test_a_packed_grid_reads_back_as_the_struct(compiled):
    """The grid is sheared and the call is on a part, so that no two fields are alike."""
    scan = read_scan(tiny(nVoxel=(23, 4, 5), nDetector=(19, 7), accuracy=0.3), np.ones((2, 9, 1)))
    affine = (0.1, 0.2, 1.3, 0, 0.3, 0.7, 0.1, 0, 2, 0.1, -0.2, 0)
    scan = scan.with_vectors(scan.vectors, dataclasses.replace(scan.layout, affine=affine))
    packed = grid(scan, SIDDON, Part(slice(2, 15), slice(1, 9), slice(3, 9)), 11)
    want = {"nx": 5, "ny": 4, "nz": 13, "nu": 7, "nv": 6, "views": 8, "bottom": 2 - 23 // 2}
    want |= {"middle_row()": 9 - 3, "whole_nz": 23, "whole_nv": 19, "items_per_scan": 11}
    want |= {"first_view(25)": 2 * 8, "reach": 0.5, "step": 0.3}
    for field, entry in zip(("xx", "xy", "xz", "yy", "yz", "zz"), scan.layout.metric, strict=True):
        want |= {f"rounded.{field}": float(np.float32(entry)), f"exact.{field}": entry}
    want = {f"g.{field}": value for field, value in want.items()} | {"sizeof(g)": packed.nbytes}
    assert evaluated(compiled, want, packed.tobytes()) == want
