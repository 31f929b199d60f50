"""A program of elementwise operators, in one pass over memory."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelbay_cuda.launch import Program, Routine, View
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import Number, cuda, float32, inline, offset, store

ELEMENTS_PER_THREAD = 4
"""A thread loads this many elements before it stores any: one at a time would leave the memory bus idle."""

_REGISTER_DTYPE = {"float16": "float32", "bool": "uint8"}
"""The dtype in which a result waits to be stored, where that is not its own."""


def _reading(position: int, dtype: str) -> str:
    """Return the source of an expression for the element `index` of an input."""
    element = f"inputs[{position}].data[offset(inputs[{position}].columns, index)]"
    if dtype == "float16":
        return f"float32({element})"
    if dtype == "bool":
        return f"{element} != 0"
    return element


def _evaluator(program: Program, input_dtypes: tuple[str, ...]) -> Callable[[tuple[View, ...], int], Number]:
    """Make the function that computes one element. It is generated, since numba cannot loop over types.

    For LeakyRelu of one input, it is:

        def evaluate(inputs, index):
            v0 = inputs[0].data[offset(inputs[0].columns, index)]
            v1 = LeakyRelu(v0, alpha_of_v1)
            return v1
    """
    namespace: dict[str, Any] = {"__name__": __name__, "float32": float32, "offset": offset}
    expressions = [_reading(position, dtype) for position, dtype in enumerate(input_dtypes)]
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

    lines = ["def evaluate(inputs, index):"]
    for number, expression in enumerate(expressions):
        lines.append(f"    v{number} = {expression}")
    lines.append(f"    return v{len(expressions) - 1}")
    exec("\n".join(lines), namespace)
    evaluate: Callable[[tuple[View, ...], int], Number] = namespace["evaluate"]
    return inline(evaluate)


@cache
def chain(program: Program, input_dtypes: tuple[str, ...], output_dtype: str) -> Routine:
    """Make the routine that runs `program` on each of `count` elements."""
    evaluate = _evaluator(program, input_dtypes)
    register_type = np.dtype(_REGISTER_DTYPE.get(output_dtype, output_dtype)).type

    def elementwise(inputs: tuple[View, ...], y: View, count: int) -> None:
        results = cuda.local.array(ELEMENTS_PER_THREAD, register_type)
        threads = cuda.blockDim.x
        first = cuda.blockIdx.x * threads * ELEMENTS_PER_THREAD + cuda.threadIdx.x
        while first < count:
            for turn in range(ELEMENTS_PER_THREAD):
                index = first + turn * threads
                # Beyond the end, a thread reads its first element again, which needs no branch.
                results[turn] = register_type(evaluate(inputs, index if index < count else first))
            for turn in range(ELEMENTS_PER_THREAD):
                index = first + turn * threads
                if index < count:
                    store(y, 0, index, results[turn])
            first += cuda.gridDim.x * threads * ELEMENTS_PER_THREAD

    return elementwise
