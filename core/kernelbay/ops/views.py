"""Operators whose outputs are just another way to look at their first input."""

from collections.abc import Callable
from typing import NamedTuple

from kernelbay.ops.call import Call
from kernelbay.ops.shapes import broadcast_strides, slice_ranges
from kernelbay.tensors import Shape, Spec, dense_strides, unless_dense


class View(NamedTuple):
    """An output as a part of the input's memory."""

    offset: int
    """From the input's first element, in elements."""
    spec: Spec


class _Placement(NamedTuple):
    """Where an output's elements lie in the input's memory, in elements."""

    offset: int
    strides: Shape


def _reshape(call: Call, x: Spec) -> list[_Placement] | None:
    """Strides will do only if each run of axes that is regrouped is evenly spaced."""
    output = call.outputs[0]
    if not x.strided:
        return [_Placement(0, dense_strides(output.shape))]
    # The output's axes are cut from the input's, innermost first. `left` elements, `step` apart, remain of
    # the run that is being cut.
    axes = [(size, stride) for size, stride in zip(x.shape, x.strided) if size != 1]
    strides = []
    left = step = 1
    for size in reversed(output.shape):
        if left == 1 and size != 1:
            left, step = axes.pop()
        while left % size:
            outer_size, outer_stride = axes.pop()
            if outer_stride != left * step:
                return None
            left *= outer_size
        strides.append(step)
        left = left // size
        step = step * size
    return [_Placement(0, tuple(reversed(strides)))]


def _transpose(call: Call, x: Spec) -> list[_Placement]:
    order = call.attributes["perm"]
    strides = x.strides
    return [_Placement(0, strides[::-1] if order is None else tuple(strides[axis] for axis in order))]


def _expand(call: Call, x: Spec) -> list[_Placement]:
    return [_Placement(0, broadcast_strides(x, call.outputs[0].shape))]


def _slice(call: Call, x: Spec) -> list[_Placement]:
    starts, ends, axes, steps = (spec.tolist() if spec else None for spec in call.inputs[1:])
    ranges = slice_ranges(x.shape, starts or [], ends or [], axes, steps)
    offset = 0
    strides = []
    for (start, count, step), stride in zip(ranges, x.strides):
        if count:
            offset = offset + start * stride
        strides.append(step * stride if count > 1 else 1)
    return [_Placement(offset, tuple(strides))]


def _split(call: Call, x: Spec) -> list[_Placement]:
    axis = call.attributes["axis"]
    strides = x.strides
    placements = []
    start = 0
    for output in call.outputs:
        placements.append(_Placement(start * strides[axis], strides))
        start += output.shape[axis]
    return placements


_PLACEMENTS: dict[str, Callable[[Call, Spec], list[_Placement] | None]] = {
    "Identity": _reshape,
    "Reshape": _reshape,
    "Flatten": _reshape,
    "Squeeze": _reshape,
    "Unsqueeze": _reshape,
    "Transpose": _transpose,
    "Expand": _expand,
    "Slice": _slice,
    "Split": _split,
}
VIEW_OPERATORS = tuple(_PLACEMENTS)
"""The names of the operators that `views_of` understands, such as Reshape, Transpose and Slice."""


def views_of(call: Call) -> list[View] | None:
    """The outputs of one of `VIEW_OPERATORS` as views of the input, or None if no strides will do."""
    placements = _PLACEMENTS[call.name](call, call.input(0))
    if placements is None:
        return None
    return [
        View(offset, Spec(output.shape, output.dtype, unless_dense(output.shape, strides)))
        for output, (offset, strides) in zip(call.outputs, placements)
    ]
