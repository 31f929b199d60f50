"""The arithmetic that exporters do on shapes, carried out on arrays of symbolic sizes."""

import operator
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.ops.shapes import slice_ranges
from kernelbay.tensors import Array
from kernelbay.tracing.sizes import Size

LONGEST = 64
"""Beyond this many elements, a tensor is data and not a shape."""
READ_ONLY_SHAPES = ("Shape", "Size")

Fold = Callable[..., Any]


def _each(function: Callable[..., Any]) -> Fold:
    """NumPy's own operators would turn the sizes into integers."""
    return lambda call, *inputs: np.frompyfunc(function, len(inputs), 1)(*inputs)


def _divide(a: Any, b: Any) -> Any:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _slice(call: Call, x: Array, *bounds: Array | None) -> Array:
    lists: list[Any] = [None if given is None else given.ravel().tolist() for given in bounds]
    for axis, (start, count, step) in enumerate(slice_ranges(x.shape, *lists)):
        x = x.take([int(start + number * step) for number in range(count)], axis)
    return x


def _split(call: Call, x: Array, _: Array | None) -> list[Array]:
    axis = call.attributes["axis"]
    return np.split(x, np.cumsum([int(spec.shape[axis]) for spec in call.outputs[:-1]], dtype=int), axis)


_FOLDS: dict[str, Fold] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda call, x, *_: x),
    "Cast": lambda call, x: _each(bool)(call, x) if call.outputs[0].dtype.kind == "b" else x,
    "Concat": lambda call, *parts: np.concatenate(parts, call.attributes["axis"]),
    "Expand": lambda call, x, _: np.broadcast_to(x, call.outputs[0].shape),
    "Gather": lambda call, x, indices: x.take(indices.astype(int), call.attributes["axis"]),
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda call, x: x.transpose(call.attributes["perm"]),
    "Add": _each(operator.add),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Div": _each(_divide),
    "Mod": lambda call, a, b: _each(lambda a, b: a - _divide(a, b) * b if call.attributes["fmod"] else a % b)(
        call, a, b
    ),
    "Neg": _each(operator.neg),
    "Abs": _each(abs),
    "Max": _each(lambda *sizes: reduce(max, sizes)),
    "Min": _each(lambda *sizes: reduce(min, sizes)),
    "Equal": _each(operator.eq),
    "Less": _each(operator.lt),
    "LessOrEqual": _each(operator.le),
    "Greater": _each(operator.gt),
    "GreaterOrEqual": _each(operator.ge),
    "Where": _each(lambda condition, a, b: a if condition else b),
    "ReduceProd": lambda call, x, _: prod(x.flat),  # a partial product does not fit its shape, and is dropped
}
SHAPE_ARITHMETIC = tuple(_FOLDS)


def folded_shapes(call: Call) -> list[Array] | None:
    """The outputs' values, if the call only computes with shapes. They may hold `Size` objects."""
    name = call.definition.qualified_name
    if name in READ_ONLY_SHAPES:
        shape = call.input(0).shape
        result = shape[call.attributes["start"] : call.attributes["end"]] if name == "Shape" else prod(shape)
    elif name in _FOLDS and _has_only_shapes(call):
        try:
            inputs = [spec and spec.value.astype(object) for spec in call.inputs]  # type: ignore[union-attr]
            result = _FOLDS[name](call, *inputs)
        except (IndexError, ArithmeticError):  # the kernel will say what is wrong
            return None
    else:
        return None
    values = [np.array(part, object) for part in (result if isinstance(result, list) else [result])]
    for value, spec in zip(values, call.outputs):
        if value.size != spec.size or (spec.dtype.kind != "b" and not _fits(value, np.iinfo(spec.dtype))):
            return None
    return [
        (value if any(type(size) is Size for size in value.flat) else value.astype(spec.dtype)).reshape(
            spec.shape
        )
        for value, spec in zip(values, call.outputs)
    ]


def _has_only_shapes(call: Call) -> bool:
    specs = [spec for spec in call.inputs if spec]
    return all(spec.value is not None for spec in specs) and all(
        spec.dtype.kind in "ib" and type(spec.size) is int and spec.size <= LONGEST
        for spec in (*specs, *call.outputs)
    )


def _fits(value: Array, limits: Any) -> bool:
    return all(limits.min <= size <= limits.max for size in value.flat)
