"""A chain of elementwise operators, in one pass over memory."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelbay_cuda.launch import View
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import cuda, float32, inline, offset

EACH = 4
"""A thread loads this many elements before it stores any: one at a time leaves the memory bus idle."""
Program = tuple[tuple[str, tuple[int, ...], tuple[tuple[str, float], ...]], ...]

_READS = {"float16": "float32({})", "bool": "{} != 0"}


def _evaluator(program: Program, dtypes: tuple[str, ...]) -> Any:
    """`evaluate(inputs, index)`. It is made from text, since numba cannot loop over different types."""
    names: dict[str, Any] = {"__name__": __name__, "float32": float32, "offset": offset}
    values = [
        _READS.get(dtype, "{}").format(f"inputs[{n}].data[offset(inputs[{n}].columns, index)]")
        for n, dtype in enumerate(dtypes)
    ]
    for name, arguments, attributes in program:
        names[name] = formula = FORMULAS[name]
        operands = [f"v{argument:d}" for argument in arguments]
        parameters = list(inspect.signature(formula).parameters.values())
        for parameter in parameters[len(arguments) :]:
            operands.append(f"constant{len(names)}")
            names[operands[-1]] = float32(dict(attributes).get(parameter.name, parameter.default))
        values.append(f"{name}({', '.join(operands)})")
    lines = [f"v{n} = {value}" for n, value in enumerate(values)]
    exec("\n    ".join(["def evaluate(inputs, index):", *lines, f"return v{len(values) - 1}"]), names)
    return inline(names["evaluate"])


@cache
def chain(program: Program, dtypes: tuple[str, ...], result: str) -> Callable[..., None]:
    """With an empty program, it is a copy."""
    evaluate = _evaluator(program, dtypes)
    held = np.dtype({"float16": "float32", "bool": "uint8"}.get(result, result)).type

    def elementwise(inputs: tuple[View, ...], y: View, count: int) -> None:
        results = cuda.local.array(EACH, held)
        threads = cuda.blockDim.x
        first = cuda.blockIdx.x * threads * EACH + cuda.threadIdx.x
        while first < count:
            for turn in range(EACH):  # beyond the end it repeats a load, which needs no branch
                index = first + turn * threads
                results[turn] = held(evaluate(inputs, index if index < count else first))
            for turn in range(EACH):
                if first + turn * threads < count:
                    y.data[offset(y.columns, first + turn * threads)] = results[turn]
            first += cuda.gridDim.x * threads * EACH

    return elementwise
