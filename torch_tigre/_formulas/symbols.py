"""Turns a formula into CUDA source, by running it on symbols that write down their arithmetic."""

from collections.abc import Callable, Sequence

from .._core.algebra import Number

Function = Callable[..., Sequence[Sequence[Number]]]


def _binary(operator: str, reflected: bool = False) -> Callable[["Symbol", Number], "Symbol"]:
    def method(self: "Symbol", other: Number) -> "Symbol":
        a, b = (other, self) if reflected else (self, other)
        return self.define(f"{_spelt(a)} {operator} {_spelt(b)}")

    return method


class Symbol:
    """A variable of the source that is being written."""

    __array_ufunc__ = None  # so that a NumPy scalar leaves the arithmetic to this class

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines

    def define(self, expression: str) -> "Symbol":
        result = Symbol(f"t{len(self.lines)}", self.lines)
        self.lines.append(f"[[maybe_unused]] const auto {result.name} = {expression};")
        return result

    def call(self, function: str, *arguments: Number) -> "Symbol":
        return self.define(f"{function}({', '.join(map(_spelt, arguments))})")

    def __neg__(self) -> "Symbol":
        return self.call("-", self)

    def __abs__(self) -> "Symbol":
        return self.call("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a number. Use `where`.")

    __add__, __sub__, __mul__, __truediv__ = map(_binary, "+-*/")
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_binary(sign, True) for sign in "+-*/")
    __lt__, __gt__, __le__, __and__ = map(_binary, ("<", ">", "<=", "&&"))


def _spelt(number: Number) -> str:
    if isinstance(number, Symbol):
        return number.name
    return repr(float(number)) if number == number else "not_a_number()"


def definitions(function: Function, widths: Sequence[int]) -> str:
    """What csrc/cuda/formula/formula.cu needs to run `function` on arguments of these widths."""
    lines: list[str] = []
    inputs = iter(Symbol(f"in[{i}]", lines) for i in range(sum(widths)))
    results = function(*([next(inputs) for _ in range(width)] for width in widths))
    outputs = [number for result in results for number in result]
    lines += [f"out[{i}] = {_spelt(number)};" for i, number in enumerate(outputs)]
    sizes = {
        "INPUTS": sum(widths),
        "OUTPUTS": len(outputs),
        "ARGUMENTS": len(widths),
        "RESULTS": len(results),
        "ARGUMENT_WIDTHS": ", ".join(map(str, widths)),
        "RESULT_WIDTHS": ", ".join(str(len(list(result))) for result in results),
    }
    return "\n".join(
        [
            *(f"#define {name} {size}" for name, size in sizes.items()),
            '#include "cuda/formula/dual.h"',
            "namespace tt {",
            "template <class Number> TT_INLINE void formula(const Number* in, Number* out) {",
            *lines,
            "}}\n",
        ]
    )
