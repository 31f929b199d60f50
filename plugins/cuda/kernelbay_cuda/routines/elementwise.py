"""A program of elementwise operators, in one pass over memory."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelbay_cuda.launch import Flat, Function, Program
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import Number, cuda, float32, inline, offset

_REGISTER_DTYPE = {"float16": "float32", "bool": "uint8"}
"""The dtype in which a result waits to be stored, where that is not its own."""


def _generated(name: str, lines: list[str], namespace: dict[str, Any]) -> Callable[..., Any]:
    """Make a function from its source. numba cannot loop over inputs of different types, so we unroll."""
    namespace["__name__"] = __name__
    exec("\n".join(lines), namespace)
    function: Callable[..., Any] = namespace[name]
    return inline(function)


def _loader(inputs: int) -> Callable[[tuple[Flat, ...], int], tuple[Number, ...]]:
    """Make the function that gives the element `index` of each input, as it is stored."""
    elements = [f"inputs[{number}].data[offset(inputs[{number}].axes, index)]," for number in range(inputs)]
    lines = ["def load_all(inputs, index):", f"    return ({' '.join(elements)})"]
    return _generated("load_all", lines, {"offset": offset})


def _widening(position: int, dtype: str) -> str:
    """Return the source of an expression for an element, in the type in which it is computed."""
    if dtype == "float16":
        return f"float32(elements[{position}])"
    if dtype == "bool":
        return f"elements[{position}] != 0"
    return f"elements[{position}]"


def _evaluator(program: Program, input_dtypes: tuple[str, ...]) -> Callable[[tuple[Number, ...]], Number]:
    """Make the function that computes one element from those of the inputs.

    For LeakyRelu of one input, it is:

        def evaluate(elements):
            v0 = elements[0]
            v1 = LeakyRelu(v0, alpha_of_v1)
            return v1
    """
    namespace: dict[str, Any] = {"float32": float32}
    expressions = [_widening(position, dtype) for position, dtype in enumerate(input_dtypes)]
    for instruction in program:
        formula = FORMULAS[instruction.formula]
        namespace[instruction.formula] = formula
        arguments = [f"v{operand:d}" for operand in instruction.operands]
        # The formula's remaining parameters are attributes, which are compiled in as constants.
        attributes = dict(instruction.attributes)
        parameters = list(inspect.signature(formula).parameters.values())
        for parameter in parameters[len(instruction.operands) :]:
            constant = f"{parameter.name}_of_v{len(expressions)}"
            namespace[constant] = float32(attributes.get(parameter.name, parameter.default))
            arguments.append(constant)
        expressions.append(f"{instruction.formula}({', '.join(arguments)})")

    lines = ["def evaluate(elements):"]
    for number, expression in enumerate(expressions):
        lines.append(f"    v{number} = {expression}")
    lines.append(f"    return v{len(expressions) - 1}")
    return _generated("evaluate", lines, namespace)


@cache
def chain(*, program: Program, input_dtypes: tuple[str, ...], output_dtype: str) -> Function:
    """Make the routine that runs `program` on each of `count` elements."""
    load_all = _loader(len(input_dtypes))
    evaluate = _evaluator(program, input_dtypes)
    register_type = np.dtype(_REGISTER_DTYPE.get(output_dtype, output_dtype)).type

    def elementwise(inputs: tuple[Flat, ...], y: Flat, count: int) -> None:
        threads = cuda.blockDim.x
        first = cuda.blockIdx.x * threads * 4 + cuda.threadIdx.x
        while first < count:
            # A thread loads four elements before it uses any: one at a time would leave the memory bus idle.
            # Beyond the end, it reads the last element again.
            loaded = (
                load_all(inputs, first),
                load_all(inputs, min(first + threads, count - 1)),
                load_all(inputs, min(first + 2 * threads, count - 1)),
                load_all(inputs, min(first + 3 * threads, count - 1)),
            )
            for turn in range(4):
                index = first + turn * threads
                if index < count:
                    y.data[offset(y.axes, index)] = register_type(evaluate(loaded[turn]))
            first += cuda.gridDim.x * threads * 4

    return elementwise
