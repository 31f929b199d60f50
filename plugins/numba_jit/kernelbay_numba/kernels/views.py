"""A call's tensors as steps see them."""

from typing import Any

import numpy as np

from kernelbay import Call, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay_numba.steps.copy import contiguous, temporary
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import Target


def input_view(call: Call, position: int) -> View:
    return View(Address.input(position), call.input(position))


def output_view(call: Call, position: int = 0) -> View:
    return View(Address.output(position), call.outputs[position])


def has_constants(call: Call, *positions: int) -> bool:
    """Whether the inputs at these positions are constant or absent."""
    return all(spec is None or spec.value is not None for spec in (call.inputs[n] for n in positions))


def by_head(view: View, heads: int) -> View:
    """[batch, heads, tokens, head size], from that or from [batch, tokens, heads × head size]."""
    if view.spec.ndim == 4:
        return view
    (batch, tokens, width), (outer, row, column) = view.spec.shape, view.spec.strides
    size = width // heads
    return View(
        view.address, Spec((batch, heads, tokens, size), view.spec.dtype, (outer, size * column, row, column))
    )


def optional_input(launch: NativeLaunch, target: Target, call: Call, position: int) -> Any:
    """The address of an input's contiguous elements, or None if it is absent."""
    return call.inputs[position] and contiguous(launch, target, input_view(call, position)).address


def words_of(launch: NativeLaunch, target: Target, call: Call, position: int) -> Any:
    """The address of an optional input of integers, as contiguous int64."""
    spec = call.inputs[position]
    if spec is None or (spec.dtype == np.int64 and not spec.strided):
        return spec and Address.input(position)
    copy = temporary(launch, Spec(spec.shape, np.dtype(np.int64)))
    add_function(launch, target, "Cast", input_view(call, position), copy)
    return copy.address
