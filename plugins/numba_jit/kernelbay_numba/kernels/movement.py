"""Operators that only move elements, as strided copies."""

from collections.abc import Sequence

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import BOOL, NUMBERS, Shape, dense_strides, views_of
from kernelbay_numba.steps.copy import add_copy, contiguous_copy
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import View, permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target


class _Movement(NumbaKernel):
    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True
    takes_slices = True


class Rearrange(_Movement):
    """A strided copy: by rows, or by tiles that are transposed in registers."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        parts_of_input = views_of(call)
        if parts_of_input is None:  # This is a Reshape that no strides on the input can express.
            source, destination = _with_one_shape(launch, target, call)
            add_copy(launch, target, source, destination)
            return launch
        for position, (offset, spec) in enumerate(parts_of_input):
            address = Address.input(0).plus(offset * spec.dtype.itemsize)
            add_copy(launch, target, View(address, spec), output_view(call, position))
        return launch


def _with_one_shape(launch: NativeLaunch, target: Target, call: Call) -> tuple[View, View]:
    """The input and the output of a reshape, seen with the same shape."""
    source, output = call.input(0), call.outputs[0]
    backwards = call._replace(inputs=(output, *call.inputs[1:]), outputs=(source,))
    if output_as_input := views_of(backwards):
        return input_view(call, 0), View(Address.output(), output_as_input[0].spec)
    dense = contiguous_copy(launch, target, input_view(call, 0))
    return View(dense.address, Spec(output.shape, output.dtype)), output_view(call)


class Concat(_Movement):
    """A strided copy of each input."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        output = call.outputs[0]
        axis = call.attributes["axis"]
        offset = 0
        for position in range(len(call.inputs)):
            source = input_view(call, position)
            spec = Spec(source.spec.shape, output.dtype, output.strides)
            add_copy(launch, target, source, View(Address.output().plus(offset), spec))
            offset += source.spec.shape[axis] * output.strides[axis] * output.dtype.itemsize
        return launch


def _split_axes(view: View, parts: Sequence[Shape]) -> View:
    """The view with each axis as several, of these sizes."""
    shape: list[int] = []
    strides: list[int] = []
    for stride, sizes in zip(view.spec.strides, parts):
        shape += sizes
        strides += [stride * inner for inner in dense_strides(sizes)]
    return View(view.address, Spec(tuple(shape), view.spec.dtype, tuple(strides)))


class Tile(_Movement):
    """One strided copy, which reads its source again for each repeat."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        shape = call.input(0).shape
        repeats = call.input(1).tolist()
        source = _split_axes(input_view(call, 0), [(1, size) for size in shape])
        destination = _split_axes(output_view(call), list(zip(repeats, shape)))
        add_copy(launch, self.target(context), source, destination)
        return launch


class DepthAndSpace(_Movement):
    """One strided copy between channels and blocks of pixels."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        mode, side = call.attributes["mode"], call.attributes["blocksize"]
        x, y = input_view(call, 0), output_view(call)
        if self.op == "DepthToSpace":
            source, destination = _by_block(deep=x, wide=y, mode=mode, side=side)
        else:
            destination, source = _by_block(deep=y, wide=x, mode=mode, side=side)
        add_copy(launch, target, source, destination)
        return launch


def _by_block(deep: View, wide: View, mode: str, side: int) -> tuple[View, View]:
    """Both images as [batch, channels, height, row in a block, width, column in a block]."""
    batch, _, height, width = deep.spec.shape
    channels = wide.spec.shape[1]
    if mode == "DCR":
        depth = (side, side, channels)
        order = (0, 3, 4, 1, 5, 2)
    else:
        depth = (channels, side, side)
        order = (0, 1, 4, 2, 5, 3)
    return (
        permuted(_split_axes(deep, [(batch,), depth, (height,), (width,)]), order),
        _split_axes(wide, [(batch,), (channels,), (height, side), (width, side)]),
    )
