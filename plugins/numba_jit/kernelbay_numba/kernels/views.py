"""A call's tensors as steps see them."""

from kernelbay import Call
from kernelbay.native import Address
from kernelbay_numba.steps.walk import View


def input_view(call: Call, position: int) -> View:
    return View(Address.input(position), call.input(position))


def output_view(call: Call, position: int = 0) -> View:
    return View(Address.output(position), call.outputs[position])
