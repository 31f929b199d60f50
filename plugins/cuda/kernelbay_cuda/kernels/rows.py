"""Softmax, normalisation and reductions, which all fold rows."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from kernelbay import Call
from kernelbay.ops import normal_axis, reduced_axes
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.copies import pointer, view
from kernelbay_cuda.launch import OUTPUT, Launch, Step, View

_PER_LANE = 8  # with fewer elements, folding the lanes costs more than they save
_STRIDED_LANES = 8  # which leaves a warp four adjacent rows to read together


class _Rows:
    """The first input as a matrix whose columns are the axes `folded`."""

    def __init__(self, call: Call, folded: Sequence[int]) -> None:
        self._shape = call.input(0).shape
        self._kept = [axis for axis in range(len(self._shape)) if axis not in folded]
        self._call = call

    def view(self, tensor: int) -> View:
        spec = self._call.outputs[0] if tensor == OUTPUT else self._call.input(tensor)
        return view(tensor, spec, self._shape, rows=self._kept)

    def launch(self, device: CudaDevice, routine: Any, *arguments: Any) -> Launch:
        x = self.view(0)
        rows, length = prod(x.rows.sizes), prod(x.columns.sizes)
        lanes = min(1 << (length // _PER_LANE).bit_length(), device.threads)
        if x.rows.strides[-1] == 1 and rows >= device.threads:
            lanes = min(lanes, _STRIDED_LANES)
        blocks = -(-rows * lanes // device.threads)
        return Launch([Step(routine, blocks, device.threads, (x, *arguments, rows, length, lanes))])


class Softmax(CudaKernel):
    """A group of threads to each row."""

    name = "rows"

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.rows import softmax

        rows = _Rows(call, [normal_axis(call.attributes["axis"], call.input(0).ndim)])
        return rows.launch(device, softmax(call.name == "LogSoftmax", device.threads), rows.view(OUTPUT))


class Normalization(CudaKernel):
    """A group of threads to each row, with the variance taken about the mean."""

    name = "rows"

    def declines(self, call: Call) -> str | None:
        return "does not give the statistics" if len(call.outputs) > 1 else None

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.rows import normalization

        centred = call.name == "LayerNormalization"
        biased = centred and call.inputs[2] is not None
        rows = _Rows(call, range(call.input(0).ndim)[call.attributes["axis"] :])
        terms = rows.view(1), rows.view(2 if biased else 1)
        routine, y = normalization(centred, biased, device.threads), pointer(OUTPUT, call.outputs[0])
        return rows.launch(device, routine, *terms, y, float(call.attributes["epsilon"]))


class Reduction(CudaKernel):
    """A group of threads to each result."""

    name = "rows"
    kind: str

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.rows import reduction

        rank = call.input(0).ndim
        folded: Sequence[int] = range(2, rank)
        if call.name.startswith("Reduce"):
            axes = call.inputs[1] and call.input(1).tolist()
            folded = reduced_axes(rank, axes, call.attributes["noop_with_empty_axes"])
        y = pointer(OUTPUT, call.outputs[0])
        return _Rows(call, folded).launch(device, reduction(self.kind, device.threads), y)


def kernels() -> Iterator[CudaKernel]:
    yield from map(Softmax, ("Softmax", "LogSoftmax"))
    yield from map(Normalization, ("LayerNormalization", "RMSNormalization"))
    for kind in ("Sum", "Mean", "SumSquare", "L1", "L2", "Max", "Min"):
        yield Reduction(f"Reduce{kind}", kind=kind)
    yield from (Reduction("GlobalAveragePool", kind="Mean"), Reduction("GlobalMaxPool", kind="Max"))
