"""Operators that fill their output, or the part of it that their input does not cover."""

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import BOOL, NUMBERS, dtype_name, pad_widths
from kernelbay_numba.steps.copy import add_copy, add_fill
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import AxisRange, View, part, scalar_view
from kernelbay_numba.target import NumbaKernel


class Pad(NumbaKernel):
    """A strided copy of the input, and then one for each margin, an axis at a time."""

    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        mode = call.attributes["mode"]
        for kept, widths in zip(_kept(call), _widths(call)):
            reflects_too_far = mode == "reflect" and max(widths) > max(kept.size - 1, 0)
            wraps_too_far = mode == "wrap" and max(widths) > kept.size
            if kept.size < 0 or reflects_too_far or wraps_too_far:
                return "needs pads that do not reach beyond the input"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        y = output_view(call)
        dtype = y.spec.dtype
        constant = View(Address.input(2), Spec((), dtype)) if call.inputs[2] else scalar_view(0, dtype)

        kept = _kept(call)
        written = [AxisRange(max(before, 0), inside.size) for (before, _), inside in zip(_widths(call), kept)]
        add_copy(launch, target, part(input_view(call, 0), kept), part(y, written))

        def along(axis: int, chosen: AxisRange) -> View:
            """A range of one axis of `y`, with what has been written of the others."""
            return part(y, [*written[:axis], chosen, *written[axis + 1 :]])

        for axis, size in enumerate(y.spec.shape):
            inside = written[axis]
            end = inside.start + inside.size
            for margin in (AxisRange(0, inside.start), AxisRange(end, size - end)):
                source = _source_of(margin, inside, call.attributes["mode"])
                add_copy(launch, target, along(axis, source) if source else constant, along(axis, margin))
            written[axis] = AxisRange(0, size)
        return launch


def _widths(call: Call) -> list[tuple[int, int]]:
    axes = call.inputs[3]
    return pad_widths(call.input(0).ndim, call.input(1).tolist(), axes.tolist() if axes else None)


def _kept(call: Call) -> list[AxisRange]:
    """What negative pads leave of the input."""
    return [
        AxisRange(max(-before, 0), size + min(before, 0) + min(after, 0))
        for size, (before, after) in zip(call.input(0).shape, _widths(call))
    ]


def _source_of(margin: AxisRange, inside: AxisRange, mode: str) -> AxisRange | None:
    """The elements of the output that a margin repeats, or None if it holds the constant."""
    first = inside.start
    last = inside.start + inside.size - 1
    is_before = margin.start < first
    if mode == "reflect":
        return AxisRange(first + margin.size if is_before else last - 1, margin.size, step=-1)
    if mode == "edge":
        return AxisRange(first if is_before else last, margin.size, step=0)
    if mode == "wrap":
        return AxisRange(last + 1 - margin.size if is_before else first, margin.size)
    return None


class ConstantOfShape(NumbaKernel):
    """A vectorised fill."""

    name = "fill"

    def declines(self, call: Call) -> str | None:
        dtype = dtype_name(call.outputs[0].dtype)
        return None if dtype in NUMBERS + BOOL else f"has no {dtype}"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        value = call.attributes["value"]
        add_fill(launch, self.target(context), output_view(call), 0 if value is None else value)
        return launch


class EyeLike(NumbaKernel):
    """A fill with zeros, and a strided one with ones. It reads only its input's shape."""

    name = "fill"
    dtypes = NUMBERS + BOOL

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        y = call.outputs[0]
        rows, columns = y.shape
        first_row = max(-call.attributes["k"], 0)
        first_column = max(call.attributes["k"], 0)
        length = min(rows - first_row, columns - first_column)
        add_fill(launch, target, output_view(call))
        if length > 0:
            start = Address.output().plus((first_row * columns + first_column) * y.dtype.itemsize)
            add_fill(launch, target, View(start, Spec((length,), y.dtype, (columns + 1,))), 1)
        return launch
