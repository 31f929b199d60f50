"""A call's inputs and outputs, as steps see them."""

import numpy as np

from kernelbay import Call, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.views import View, temporary
from kernelbay_numba.target import Target


def input_view(call: Call, position: int) -> View:
    return View(Address.input(position), call.input(position))


def output_view(call: Call, position: int = 0) -> View:
    return View(Address.output(position), call.outputs[position])


def optional_view(call: Call, position: int) -> View | None:
    """An input, or None if it is absent or the operator has no such input."""
    if position >= len(call.inputs) or call.inputs[position] is None:
        return None
    return input_view(call, position)


def has_constants(call: Call, *positions: int) -> bool:
    """Whether the inputs at these positions are constant or absent."""
    specs = (call.inputs[position] for position in positions)
    return all(spec is None or spec.value is not None for spec in specs)


def optional_input(launch: NativeLaunch, target: Target, call: Call, position: int) -> Address | None:
    """The address of an input's contiguous elements, or None if it is absent."""
    view = optional_view(call, position)
    return None if view is None else contiguous(launch, target, view).run_time_address


def int64_input(launch: NativeLaunch, target: Target, call: Call, position: int) -> Address | None:
    """The address of an input of integers as contiguous int64, or None if it is absent."""
    view = optional_view(call, position)
    if view is None:
        return None
    if view.spec.dtype == np.int64 and not view.spec.strided:
        return view.run_time_address
    copy = temporary(launch, Spec(view.spec.shape, np.dtype(np.int64)))
    add_function(launch, target, "Cast", view, copy)
    return copy.run_time_address
