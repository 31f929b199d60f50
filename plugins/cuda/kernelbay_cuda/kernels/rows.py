"""The kernels for softmax, normalisation and reductions, which all reduce the rows of a matrix.

The matrix is the first input, with the reduced axes as its columns. The threads that share a row are its
lanes.
"""

from collections.abc import Iterator, Sequence

from kernelbay import Call, PerfRecord, Spec
from kernelbay.ops import ceil_div, normal_axis, reduced_axes
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.launch import OUTPUT, Argument, Grid, Launch, Routine, Step, View, input_slot
from kernelbay_cuda.steps import pointer, view

_ELEMENTS_PER_LANE = 8
"""With fewer elements to a lane, combining the lanes costs more than they save."""
_MOST_STRIDED_LANES = 8
"""Where the rows lie side by side in memory, this leaves a warp four of them to read together."""


class _Rows:
    """The first input of a call, as a matrix whose columns are the axes `reduced`."""

    def __init__(self, call: Call, reduced: Sequence[int]) -> None:
        self._x = call.input(0)
        self._kept = [axis for axis in range(self._x.ndim) if axis not in reduced]

    def view(self, slot: int, spec: Spec) -> View:
        """Return a view of a tensor, broadcast to the same matrix."""
        return view(slot, spec, self._x.shape, rows=self._kept)

    def launch(self, routine: Routine, threads: int, **arguments: Argument) -> Launch:
        """Return a launch of a routine that takes x, rows, length and lanes besides `arguments`."""
        x = self.view(input_slot(0), self._x)
        rows, length = x.rows.length, x.columns.length
        lanes = min(2 ** (length // _ELEMENTS_PER_LANE).bit_length(), threads)
        if x.rows.innermost_stride == 1 and rows >= threads:
            lanes = min(lanes, _MOST_STRIDED_LANES)
        grid = Grid(blocks=ceil_div(rows * lanes, threads), threads=threads)
        return Launch([Step(routine, grid, x=x, rows=rows, length=length, lanes=lanes, **arguments)])


class Softmax(CudaKernel):
    """A group of threads to each row."""

    name = "rows"

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        threads = device.limits.threads
        rows = _Rows(call, reduced=[normal_axis(call.attributes["axis"], call.input(0).ndim)])
        routine = Routine("rows.softmax", logarithm=call.name == "LogSoftmax", threads=threads)
        return rows.launch(routine, threads, y=rows.view(OUTPUT, call.outputs[0]))


class Normalization(CudaKernel):
    """A group of threads to each row, with the variance taken about the mean."""

    name = "rows"

    def declines(self, call: Call) -> str | None:
        return "does not give the statistics" if len(call.outputs) > 1 else None

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        threads = device.limits.threads
        centred = call.name == "LayerNormalization"
        has_bias = centred and call.inputs[2] is not None
        rank = call.input(0).ndim
        rows = _Rows(call, reduced=range(rank)[call.attributes["axis"] :])
        scale = rows.view(input_slot(1), call.input(1))
        return rows.launch(
            Routine("rows.normalization", centred=centred, has_bias=has_bias, threads=threads),
            threads,
            scale=scale,
            bias=rows.view(input_slot(2), call.input(2)) if has_bias else scale,  # A stand-in is never read.
            y=pointer(OUTPUT, call.outputs[0]),
            epsilon=float(call.attributes["epsilon"]),
        )


class Reduction(CudaKernel):
    """A group of threads to each result."""

    name = "rows"

    def __init__(self, qualified_op: str, kind: str) -> None:
        super().__init__(qualified_op)
        self.kind = kind

    def reduced_axes(self, call: Call) -> Sequence[int]:
        axes = None if call.inputs[1] is None else call.input(1).tolist()
        return reduced_axes(call.input(0).ndim, axes, call.attributes["noop_with_empty_axes"])

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        threads = device.limits.threads
        rows = _Rows(call, self.reduced_axes(call))
        routine = Routine("rows.reduction", kind=self.kind, threads=threads)
        return rows.launch(routine, threads, y=pointer(OUTPUT, call.outputs[0]))


class GlobalPooling(Reduction):
    """A group of threads to each channel of each image."""

    def reduced_axes(self, call: Call) -> Sequence[int]:
        return range(2, call.input(0).ndim)


def kernels() -> Iterator[CudaKernel]:
    yield Softmax("Softmax")
    yield Softmax("LogSoftmax")
    yield Normalization("LayerNormalization")
    yield Normalization("RMSNormalization")
    for kind in ("Sum", "Mean", "SumSquare", "L1", "L2", "Max", "Min"):
        yield Reduction(f"Reduce{kind}", kind)
    yield GlobalPooling("GlobalAveragePool", "Mean")
    yield GlobalPooling("GlobalMaxPool", "Max")
