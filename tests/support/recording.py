"""A launcher that records, and a reader of the kernels' C signatures to check its records against.

With them the CUDA routes run without a GPU, on CPU or meta tensors. No kernel is compiled or run.
"""

import contextlib
import functools
import math
import re
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from torch_tigre._nvrtc import launch
from torch_tigre._nvrtc.sources import Source

# What `launch.limits` gives on these two.
GPUS = {"H100": launch.Limits(132, 97 << 10), "T4": launch.Limits(40, 49 << 10)}

_SCALARS = {"int": 4, "unsigned": 4, "float": 4, "double": 8, "Long": 8, "void*": 8}  # bytes
_DTYPES = {"float": torch.float32, "double": torch.float64}


class OnGpu(torch.Tensor):
    """A CPU tensor that claims to be on a GPU, so that a formula launches its kernel for it."""

    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl


class Launch(NamedTuple):
    source: Source
    name: str
    blocks: int
    threads: tuple
    arguments: tuple
    constants: dict
    shared: int = 0

    @property
    def kernel(self):
        kernels = kernels_of(self.source, tuple(self.constants.items()))
        assert self.name in kernels, f"{self.source.file} has no {self.name} for {self.constants}"
        return kernels[self.name]


class Recorder:
    """Stands for `launch.Launcher`."""

    def __init__(self, limits):
        self.limits, self.launches = limits, []

    def own(self, tensor):
        return tensor

    def __call__(self, *arguments, **keywords):
        self.launches.append(Launch(*arguments, **keywords))


@contextlib.contextmanager
def launching_with(launcher):
    """Sends every launch to `launcher`, and selects no device."""
    with (
        mock.patch.object(launch, "Launcher", return_value=launcher),
        mock.patch("torch_tigre._formulas.device.on_device", contextlib.nullcontext),
    ):
        yield launcher


def record(function, *arguments, limits=GPUS["H100"]):
    """The launches that a call makes, each of which has been checked."""
    with launching_with(Recorder(limits)) as recorder:
        function(*arguments)
    for one in recorder.launches:
        check(one, limits)
    return recorder.launches


class Memory(TorchDispatchMode):
    """Follows the float32 tensors that torch's operations make."""

    def __init__(self, *given):
        super().__init__()
        self.sizes = {StorageWeakRef(t.untyped_storage()): 0 for t in given}
        self.peak = 0

    @property
    def held(self):
        return sum(size for storage, size in self.sizes.items() if not storage.expired())

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
            storage = result.untyped_storage()
            self.sizes.setdefault(StorageWeakRef(storage), storage.nbytes())
        self.peak = max(self.peak, self.held)
        return result


class Parameter(NamedTuple):
    name: str
    type: str  # without qualifiers, macros or aliases. For a pointer, that of its elements.
    is_pointer: bool
    size: int  # of that type, in bytes

    @property
    def is_table(self):
        return self.type.startswith(("Pose", "Pencil"))


class Kernel(NamedTuple):
    parameters: list
    most_threads: int
    has_tiles: bool  # whether it declares dynamic shared memory


def check(one, limits):
    """Assert that a GPU would take this launch, and that the kernel would read what was meant."""
    kernel, label = one.kernel, f"{one.name} of {one.source.file}"
    assert frozenset(one.constants.items()) in _variants(one.source), (label, one.constants)
    assert all(type(n) is int for n in (one.blocks, *one.threads, one.shared)), label
    assert 1 <= one.blocks < 2**31, label
    assert 1 <= len(one.threads) <= 3, label
    assert all(1 <= n <= most for n, most in zip(one.threads, (1024, 1024, 64), strict=False)), (
        label
    )
    assert math.prod(one.threads) <= kernel.most_threads, (label, one.threads)
    assert 0 <= one.shared <= limits.shared, (label, one.shared)
    assert (one.shared > 0) == kernel.has_tiles, label
    assert len(one.arguments) == len(kernel.parameters), label
    for parameter, argument in zip(kernel.parameters, one.arguments, strict=True):
        assert _suits(parameter, argument), f"{label} gets {_described(argument)} for {parameter}"


def _suits(parameter, argument):
    if parameter.is_pointer:
        if not isinstance(argument, torch.Tensor):  # null, or the address of untyped memory
            return type(argument) is int and (argument == 0 or parameter.type == "void")
        if parameter.type == "void":
            return argument.is_contiguous()
        # The structs that are not templates over a number's type hold floats.
        dtype = _DTYPES["double" if "double" in parameter.type else "float"]
        whole = argument.nbytes % parameter.size == 0
        if parameter.is_table:
            whole = argument.shape[-1] * argument.itemsize == parameter.size
        return argument.dtype == dtype and argument.is_contiguous() and whole
    if parameter.type in _SCALARS:
        return type(argument) is {"int": np.int32, "Long": int}[parameter.type]
    is_struct = isinstance(argument, np.ndarray) and argument.dtype.kind == "V"
    return is_struct and argument.size == 1 and argument.nbytes == parameter.size


def _described(argument):
    if isinstance(argument, torch.Tensor):
        return f"{argument.dtype} {tuple(argument.shape)} with strides {argument.stride()}"
    return f"{type(argument).__name__} {getattr(argument, 'dtype', argument)}"


def temporaries(launches, *given):
    """The tensors that the launches take, other than the given ones and the tables of views."""
    found = {
        id(argument): argument
        for one in launches
        for parameter, argument in zip(one.kernel.parameters, one.arguments, strict=True)
        if isinstance(argument, torch.Tensor) and not parameter.is_table
    }
    return [tensor for tensor in found.values() if not any(tensor is other for other in given)]


@functools.cache
def _variants(source):
    return {frozenset(constants.items()) for constants in source.variants()}


@functools.cache
def kernels_of(source, constants):
    """The kernels of one variant, by name. `constants` is a tuple of pairs."""
    unit = _Unit(source.text(dict(constants)))
    pattern = r'extern "C" __global__ void\s+(?:__launch_bounds__\(([^,)]+)[^;{]*?\)\s+)?'
    pattern += r"(\w+)\(([^()]*)\)\s*\{(.*?)\n\}"
    return {
        name: Kernel(
            [unit.parameter(declaration) for declaration in parameters.split(",")],
            unit.number(bound) if bound else 1024,
            "extern __shared__" in body,
        )
        for bound, name, parameters, body in re.findall(pattern, unit.text, re.DOTALL)
    }


class _Unit:
    """A translation unit, read with as much of C++ as the kernels' signatures use."""

    def __init__(self, text):
        self.macros = {"__CUDACC__": "1", "__CUDA_ARCH__": "900"}
        kept, branches = (
            [],
            [],
        )  # for each open #if: whether it is in force, and whether it has been
        text = re.sub(r"//.*", "", text)
        for i, piece in enumerate(re.split(r"^(#.*)", text, flags=re.MULTILINE)):
            word, _, rest = piece.strip().partition(" ") if i % 2 else ("", "", "")
            if word in ("#if", "#ifdef", "#ifndef"):
                branches.append((False, False))
            if word in ("#if", "#ifdef", "#ifndef", "#elif", "#else"):
                now = not branches[-1][1] and self._holds(word, rest)
                branches[-1] = now, now or branches[-1][1]
            elif word == "#endif":
                branches.pop()
            elif all(now for now, _ in branches):
                if word == "#define":
                    name, _, value = rest.partition(" ")
                    self.macros[name] = value
                elif not word:
                    kept.append(piece)
        self.text = "".join(kept)
        self.macros |= re.findall(r"^using (\w+) = (.+);", self.text, re.MULTILINE)
        self.macros |= {"Long": "Long", "PACK": "min(WIDTH, 4)"}

    def _holds(self, word, condition):
        if word in ("#ifdef", "#ifndef"):
            return (condition in self.macros) == (word == "#ifdef")
        return word == "#else" or bool(self.number(condition))

    def expanded(self, text):
        new = re.sub(r"\w+", lambda found: self.macros.get(found[0], found[0]), text)
        return text if new == text else self.expanded(new)

    def number(self, expression):
        expression = re.sub(r"\b[A-Z_]\w*", "0", self.expanded(expression))  # as in an #if
        expression = re.sub("!(?!=)", " not ", expression).replace("/", "//")
        return eval(expression.replace("&&", " and ").replace("||", " or ").strip())

    def parameter(self, declaration):
        *words, name = re.sub(r"\bconst\b|__restrict__|\*", " ", declaration).split()
        kind = self.expanded(" ".join(words))
        size = 1 if kind == "void" else self.layout(kind)[0]
        return Parameter(name, kind, "*" in declaration, size)

    def layout(self, kind):
        """The size and the alignment of a type, in bytes."""
        if kind in _SCALARS:
            return _SCALARS[kind], _SCALARS[kind]
        name, argument = re.fullmatch(r"(\w+)(?:<(.+)>)?", kind).groups()
        found = re.search(rf"struct (?:alignas\(.*\) )?{name} \{{\n((?s:.*?))\n\}};", self.text)
        body = found[1]
        if argument:  # templates call their parameter R or N
            body = re.sub(r"\b[RN]\b", argument, body)
        size, alignment = 0, 1
        for member, names in re.findall(r"^  ([\w<>*]+) ([^;{=]+?); *$", body, re.MULTILINE):
            if member != "TT_INLINE":
                each, step = self.layout(member)
                lengths = re.findall(r"\w+(?:\[(.+?)\])?", names)
                size += -size % step + each * sum(self.number(n or "1") for n in lengths)
                alignment = max(alignment, step)
        return size + -size % alignment, alignment
