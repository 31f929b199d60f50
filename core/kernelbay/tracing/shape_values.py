"""The arithmetic that exporters do on shapes, carried out on arrays of symbolic sizes."""

import operator
from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.ops.shapes import slice_ranges
from kernelbay.tensors import Array, DType
from kernelbay.tracing.sizes import Size

LONGEST = 64
"""Beyond this many elements, a tensor is data and not a shape."""

Fold: TypeAlias = Callable[..., Any]
"""`fold(call, *inputs)`: the output, or a list of them. Inputs are arrays of Python integers and sizes."""


def _elementwise(function: Callable[..., Any]) -> Fold:
    """A fold that calls `function` on each element. NumPy's own operators would turn sizes into integers."""
    return lambda call, *inputs: np.frompyfunc(function, len(inputs), 1)(*inputs)


def _same_elements(call: Call, x: Array, *shape_inputs: Array | None) -> Array:
    """For operators that only change the shape, which every result is given afterwards."""
    return x


def _cast(call: Call, x: Array) -> Any:
    return _elementwise(bool)(call, x) if call.outputs[0].dtype.kind == "b" else x


def _truncated_quotient(a: Any, b: Any) -> Any:
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


def _truncated_remainder(a: Any, b: Any) -> Any:
    return a - _truncated_quotient(a, b) * b


def _mod(call: Call, a: Array, b: Array) -> Any:
    remainder = _truncated_remainder if call.attributes["fmod"] else operator.mod
    return _elementwise(remainder)(call, a, b)


def _slice(call: Call, x: Array, *bounds: Array | None) -> Array:
    lists: list[Any] = [None if given is None else given.ravel().tolist() for given in bounds]
    for axis, (start, count, step) in enumerate(slice_ranges(x.shape, *lists)):
        x = x.take([int(start + number * step) for number in range(count)], axis)
    return x


def _split(call: Call, x: Array, split: Array | None) -> list[Array]:
    axis = call.attributes["axis"]
    ends = np.cumsum([int(spec.shape[axis]) for spec in call.outputs], dtype=int)
    return np.split(x, ends[:-1], axis)


def _reduce_prod(call: Call, x: Array, axes: Array | None) -> Any:
    """The product of all elements. One over fewer axes has another size, for which it is then dropped."""
    return prod(x.flat)


_FOLDS: dict[str, Fold] = {
    "Identity": _same_elements,
    "Reshape": _same_elements,
    "Flatten": _same_elements,
    "Squeeze": _same_elements,
    "Unsqueeze": _same_elements,
    "Cast": _cast,
    "Concat": lambda call, *parts: np.concatenate(parts, call.attributes["axis"]),
    "Expand": lambda call, x, shape: np.broadcast_to(x, call.outputs[0].shape),
    "Gather": lambda call, x, indices: x.take(indices.astype(int), call.attributes["axis"]),
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda call, x: x.transpose(call.attributes["perm"]),
    "Add": _elementwise(operator.add),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul),
    "Div": _elementwise(_truncated_quotient),
    "Mod": _mod,
    "Neg": _elementwise(operator.neg),
    "Abs": _elementwise(abs),
    "Max": _elementwise(lambda *sizes: max(sizes)),
    "Min": _elementwise(lambda *sizes: min(sizes)),
    "Equal": _elementwise(operator.eq),
    "Less": _elementwise(operator.lt),
    "LessOrEqual": _elementwise(operator.le),
    "Greater": _elementwise(operator.gt),
    "GreaterOrEqual": _elementwise(operator.ge),
    "Where": _elementwise(lambda condition, a, b: a if condition else b),
    "ReduceProd": _reduce_prod,
}
SHAPE_ARITHMETIC = tuple(_FOLDS)
"""The operators through which a symbolic size can pass."""


def folded_shapes(call: Call) -> list[Array] | None:
    """The outputs' values, if the call only computes with shapes. They may hold `Size` objects."""
    results = _results(call)
    if results is None:
        return None
    outputs = []
    for result, spec in zip(results, call.outputs):
        value = np.array(result, object)
        if value.size != spec.size or not _fits(value, spec.dtype):
            return None
        if not any(type(element) is Size for element in value.flat):
            value = value.astype(spec.dtype)
        outputs.append(value.reshape(spec.shape))
    return outputs


def _results(call: Call) -> list[Any] | None:
    """The elements of each output, in any shape."""
    name = call.definition.qualified_name
    if name == "Shape":
        return [call.input(0).shape[call.attributes["start"] : call.attributes["end"]]]
    if name == "Size":
        return [call.input(0).size]
    if name not in _FOLDS or not _has_only_shapes(call):
        return None
    inputs = [
        None if spec is None or spec.value is None else spec.value.astype(object) for spec in call.inputs
    ]
    try:
        result = _FOLDS[name](call, *inputs)
    except (IndexError, ArithmeticError):  # the kernel will say what is wrong
        return None
    return result if isinstance(result, list) else [result]


def _has_only_shapes(call: Call) -> bool:
    """Whether every input is known, and every input and output is a few integers or booleans."""
    inputs = [spec for spec in call.inputs if spec]
    if any(spec.value is None for spec in inputs):
        return False
    return all(
        spec.dtype.kind in "ib" and type(spec.size) is int and spec.size <= LONGEST
        for spec in (*inputs, *call.outputs)
    )


def _fits(value: Array, dtype: DType) -> bool:
    """Whether the elements lie in the range of `dtype`. Otherwise the kernel's result would wrap around."""
    if dtype.kind == "b":
        return True
    limits = np.iinfo(dtype)
    return all(limits.min <= element <= limits.max for element in value.flat)
