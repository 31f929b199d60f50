"""Operators whose outputs are just another way to look at their first input."""

from collections.abc import Callable
from typing import NamedTuple

from kernelbay.ops.call import Call
from kernelbay.ops.shapes import broadcast_strides, slice_ranges
from kernelbay.tensors import Shape, Spec, dense_strides, unless_dense


class Window(NamedTuple):
    offset: int
    """From the input's first element, in elements."""
    spec: Spec


Layouts = list[tuple[int, Shape]] | None


def _reshape(call: Call, x: Spec) -> Layouts:
    """Each run of axes that is regrouped must be evenly spaced."""
    output = call.outputs[0]
    if not x.strided:
        return [(0, dense_strides(output.shape))]
    axes = [(size, stride) for size, stride in zip(x.shape, x.strided) if size != 1]
    strides, left, step = [], 1, 1
    for size in reversed(output.shape):
        if left == 1 and size != 1:
            left, step = axes.pop()
        while left % size:
            outer_size, outer_stride = axes.pop()
            if outer_stride != left * step:
                return None
            left *= outer_size
        strides.append(step)
        left, step = left // size, step * size
    return [(0, tuple(reversed(strides)))]


def _transpose(call: Call, x: Spec) -> Layouts:
    order, strides = call.attributes["perm"], x.strides
    return [(0, strides[::-1] if order is None else tuple(strides[axis] for axis in order))]


def _slice(call: Call, x: Spec) -> Layouts:
    starts, ends, axes, steps = (spec.tolist() if spec else None for spec in call.inputs[1:])
    ranges = list(zip(slice_ranges(x.shape, starts or [], ends or [], axes, steps), x.strides))
    offset = sum(start * stride for (start, count, _), stride in ranges if count)
    return [(offset, tuple(step * stride if count > 1 else 1 for (_, count, step), stride in ranges))]


def _split(call: Call, x: Spec) -> Layouts:
    axis, strides, start, layouts = call.attributes["axis"], x.strides, 0, []
    for output in call.outputs:
        layouts.append((start * strides[axis], strides))
        start += output.shape[axis]
    return layouts


_LAYOUTS: dict[str, Callable[[Call, Spec], Layouts]] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Transpose": _transpose,
    "Expand": lambda call, x: [(0, broadcast_strides(x, call.outputs[0].shape))],
    "Slice": _slice,
    "Split": _split,
}
VIEW_OPERATORS = tuple(_LAYOUTS)


def views_of(call: Call) -> list[Window] | None:
    """The outputs of one of `VIEW_OPERATORS` as windows on the input, or None if no strides will do."""
    layouts = _LAYOUTS[call.name](call, call.input(0))
    if layouts is None:
        return None
    return [
        Window(offset, Spec(output.shape, output.dtype, unless_dense(output.shape, strides)))
        for output, (offset, strides) in zip(call.outputs, layouts)
    ]
