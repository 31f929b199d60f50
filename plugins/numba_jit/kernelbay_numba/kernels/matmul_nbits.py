"""MatMulNBits, on weights that stay packed as levels of a few bits."""

from collections.abc import Hashable, Iterable

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices, NativeLaunch
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.gemm import Gemm, GemmRecord
from kernelbay_numba.steps.operands import has_constants, input_view, optional_input
from kernelbay_numba.steps.panels import Panels, as_panels
from kernelbay_numba.target import NumbaKernel

# A larger block is split into several with the same scale and zero point.
_LARGEST_BLOCK = 128


class MatMulNBits(NumbaKernel):
    """Weights are turned into floats a panel at a time, or in registers when A is one row."""

    name = "packed"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        if call.inputs[4]:
            return "takes no g_idx"
        return None if has_constants(call, 1, 2, 3) else "needs constant weights"

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return Gemm(self.target(context), call.dtype).configs(_problem(call, Address.input(0), bias=None))

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        assert isinstance(record, GemmRecord)
        return record.vectors

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Panels:
        assert isinstance(record, GemmRecord)
        return _pack(call, nr=record.vectors * self.target(context).isa.lanes(call.dtype))

    def reshape(self, call: Call, prepared: Panels, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        a = contiguous(launch, target, input_view(call, 0))
        problem = _problem(call, a.run_time_address, bias=optional_input(launch, target, call, 5))
        Gemm(target, call.dtype).add_steps(launch, problem, prepared, record)
        return launch


def _problem(call: Call, a: Address, bias: Address | None) -> GemmProblem:
    k, n = call.attributes["K"], call.attributes["N"]
    return GemmProblem(
        batch=(),
        m=call.input(0).size // k,
        n=n,
        k=k,
        a=Matrices(a, row_stride=k, column_stride=1),
        b=Matrices(Address.input(1), row_stride=n, column_stride=1),  # Only its pack is ever read.
        c=Address.output(),
        constant_b=True,
        epilogue=Epilogue(bias=bias),
    )


def _zero_points(call: Call, n: int, blocks: int) -> Array:
    """The zero points as [n, blocks]. They may be absent, floats, or levels that are packed into bytes."""
    bits = call.attributes["bits"]
    given = call.inputs[3]
    if given is None or given.value is None:
        return np.full((n, blocks), 2 ** (bits - 1))
    points = given.value.reshape(n, -1)
    if points.dtype == np.uint8:
        levels = (points[..., None] >> np.arange(0, 8, bits)) & (2**bits - 1)
        points = levels.reshape(n, -1)
    return points[:, :blocks].astype(np.float32)


def _pack(call: Call, nr: int) -> Panels:
    """The weights in the form that `Storage` describes."""
    k, n = call.attributes["K"], call.attributes["N"]
    bits = call.attributes["bits"]
    given_block = call.attributes["block_size"]
    block = min(given_block, _LARGEST_BLOCK)

    scales = np.asarray(call.input(2).value).reshape(n, -1)
    zero_points = _zero_points(call, n, blocks=scales.shape[1])
    headers = np.stack([scales, zero_points], axis=-1).astype(np.float32).repeat(given_block // block, axis=1)
    levels = np.ascontiguousarray(call.input(1).value).reshape(n, headers.shape[1], -1)
    blocks = np.concatenate([headers.view(np.int32), levels.view(np.int32)], axis=-1)
    # The product finds each panel from K alone, so parts of a split block that are all padding must go.
    blocks = blocks[:, : ceil_div(k, block)]
    return Panels(as_panels(blocks.reshape(n, -1).T, nr), "int32", bits=bits, block=block)
