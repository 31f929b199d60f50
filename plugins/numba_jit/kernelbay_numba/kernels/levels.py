"""MatMulNBits, on weights that stay packed."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices, NativeLaunch
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.views import has_constants, optional_input
from kernelbay_numba.steps.gemm import Gemm
from kernelbay_numba.steps.panels import Panels, pack_levels
from kernelbay_numba.target import NumbaKernel


def _problem(call: Call, a: Any, bias: Any) -> GemmProblem:
    k, n = call.attributes["K"], call.attributes["N"]
    operands = Matrices(a, k, 1), Matrices(Address.input(1), n, 1), Address.output()
    return GemmProblem((), call.input(0).size // k, n, k, *operands, True, Epilogue(bias=bias))


def _zero_points(given: Spec | None, bits: int, shape: tuple[int, ...]) -> Array:
    if given is None or given.value is None:
        return np.full(shape, 2 ** (bits - 1))
    points = given.value.reshape(shape[0], -1)
    if points.dtype == np.uint8:
        points = (points[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(shape[0], -1)
    return points[:, : shape[1]].astype(np.float32)


class MatMulNBits(NumbaKernel):
    """Weights are turned into floats a panel at a time, or in registers when A is one row."""

    name = "packed"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        if call.inputs[4]:
            return "takes no g_idx"
        return None if has_constants(call, 1, 2, 3) else "needs constant weights"

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return Gemm(self.target(context), call.dtype).configs(_problem(call, None, None))

    def packing(self, call: Call, record: Any, context: Context) -> Hashable:
        return int(record.vectors)

    def prepare(self, call: Call, record: Any, context: Context) -> Panels:
        n, bits, block = (call.attributes[name] for name in ("N", "bits", "block_size"))
        levels, scales = np.asarray(call.input(1).value), np.asarray(call.input(2).value).reshape(n, -1)
        zero_points = _zero_points(call.inputs[3], bits, scales.shape)
        nr = record.vectors * self.target(context).isa.lanes(call.dtype)
        levels = levels.reshape(n, -1, block * bits // 8)
        return pack_levels(levels, scales, zero_points, bits=bits, depth=call.attributes["K"], nr=nr)

    def reshape(self, call: Call, prepared: Panels, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        if call.outputs[0].size:
            a, bias = (optional_input(launch, target, call, n) for n in (0, 5))
            Gemm(target, call.dtype).add_steps(launch, _problem(call, a, bias), prepared, record)
        return launch
