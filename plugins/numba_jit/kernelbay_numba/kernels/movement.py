"""Operators that only move elements."""

from math import prod

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import BOOL, NUMBERS, dense_strides, dtype_name, views_of
from kernelbay_numba.arguments import Lookup
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import add_copy, contiguous_copy
from kernelbay_numba.steps.walk import View, permuted
from kernelbay_numba.target import NumbaKernel, Target, ceil_div


class Rearrange(NumbaKernel):
    """A strided copy: by rows, or by tiles that are transposed in registers."""

    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, source = NativeLaunch(), self.target(context), call.input(0)
        windows = views_of(call)
        if windows is None:  # a Reshape that no strides can express
            add_copy(launch, target, *_regrouped(launch, target, call))
        for position, (offset, spec) in enumerate(windows or ()):
            view = View(Address.input(0).plus(offset * source.dtype.itemsize), spec)
            add_copy(launch, target, view, output_view(call, position))
        return launch


def _regrouped(launch: NativeLaunch, target: Target, call: Call) -> tuple[View, View]:
    """The input and the output of a reshape, seen with one shape."""
    source, output = call.input(0), call.outputs[0]
    as_source = views_of(call._replace(inputs=(output, *call.inputs[1:]), outputs=(source,)))
    if as_source:
        return input_view(call, 0), View(Address.output(), as_source[0].spec)
    dense = contiguous_copy(launch, target, input_view(call, 0))
    return View(dense.address, Spec(output.shape, output.dtype)), output_view(call)


class Concat(NumbaKernel):
    """A strided copy of each input."""

    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, output, axis, offset = NativeLaunch(), call.outputs[0], call.attributes["axis"], 0
        for position in range(len(call.inputs)):
            source = input_view(call, position)
            part = View(Address.output().plus(offset), Spec(source.spec.shape, output.dtype, output.strides))
            add_copy(launch, self.target(context), source, part)
            offset += source.spec.shape[axis] * output.strides[axis] * output.dtype.itemsize
        return launch


class Gather(NumbaKernel):
    """Copies a run of elements for each index, which it checks first."""

    name = "lookup"
    contiguous = True
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return "needs a table that is not empty" if call.input(1).size and not call.input(0).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        if not call.outputs[0].size:
            return launch
        table, indices = input_view(call, 0), input_view(call, 1)
        shape, itemsize = table.spec.shape, table.spec.dtype.itemsize
        axis = call.attributes["axis"] % len(shape)
        outer, size, count, run = prod(shape[:axis]), shape[axis], indices.spec.size, prod(shape[axis + 1 :])
        per_task = ceil_div(outer * count, target.task_count(outer * count * (run + 8)))

        def error(index: int) -> OutOfRangeError:
            return OutOfRangeError(
                f"index {index} is outside [{-size}, {size - 1}], on axis {axis} of {table.spec}"
            )

        function = target.routine("copy.lookup", dtype_name(indices.spec.dtype), itemsize)
        arguments = Lookup(
            table.address, indices.address, Address.output(), outer, size, count, run * itemsize, per_task
        )
        launch.add(Step(function, arguments, ceil_div(outer * count, per_task), error=error))
        return launch


def _split_axes(view: View, *parts: tuple[int, ...]) -> View:
    """Each axis as several, of these sizes."""
    strides = (
        stride * inner for stride, sizes in zip(view.spec.strides, parts) for inner in dense_strides(sizes)
    )
    return View(view.address, Spec(sum(parts, ()), view.spec.dtype, tuple(strides)))


class Tile(NumbaKernel):
    """One strided copy, which reads its source again for each repeat."""

    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, x, shape = NativeLaunch(), input_view(call, 0), call.input(0).shape
        source = _split_axes(x, *((1, size) for size in shape))
        add_copy(
            launch,
            self.target(context),
            source,
            _split_axes(output_view(call), *zip(call.input(1).tolist(), shape)),
        )
        return launch


class Blocks(Tile):
    """One strided copy between channels and blocks of pixels."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, side, order = (
            NativeLaunch(),
            call.attributes["blocksize"],
            1 if self.op == "DepthToSpace" else -1,
        )
        deep, wide = (input_view(call, 0), output_view(call))[::order]
        (batch, _, height, width), channels = deep.spec.shape, wide.spec.shape[1]
        if call.attributes["mode"] == "DCR":
            depth, axes = (side, side, channels), (0, 3, 4, 1, 5, 2)
        else:
            depth, axes = (channels, side, side), (0, 1, 4, 2, 5, 3)
        deep = permuted(_split_axes(deep, (batch,), depth, (height,), (width,)), axes)
        wide = _split_axes(wide, (batch,), (channels,), (height, side), (width, side))
        add_copy(launch, self.target(context), *(deep, wide)[::order])
        return launch
