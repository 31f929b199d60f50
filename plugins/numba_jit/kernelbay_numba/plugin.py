"""The backend's hooks."""

from collections.abc import Callable

import kernelbay
from kernelbay import Context, Delegate, Kernel, PerfRecord
from kernelbay.ops import VIEW_OPERATORS
from kernelbay_numba.expression import FUNCTIONS, REALS
from kernelbay_numba.fingerprint import source_digest
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.attention import Attention, FusedAttention
from kernelbay_numba.kernels.convolution import convolutions
from kernelbay_numba.kernels.decoding import CacheAppend, RotaryEmbedding
from kernelbay_numba.kernels.elementwise import Chain, Elementwise
from kernelbay_numba.kernels.filling import ConstantOfShape, Pad
from kernelbay_numba.kernels.images import LocalResponse, Pool, Resize
from kernelbay_numba.kernels.integers import IntegerConv, IntegerMatMul
from kernelbay_numba.kernels.levels import MatMulNBits
from kernelbay_numba.kernels.movement import Blocks, Concat, Gather, Rearrange, Tile
from kernelbay_numba.kernels.products import MatMul, ProductRecord
from kernelbay_numba.kernels.quantization import Dequantize, DynamicQuantize, Quantize, QuantizedArithmetic
from kernelbay_numba.kernels.recurrent import Recurrent
from kernelbay_numba.kernels.reductions import RECIPES, Reduce
from kernelbay_numba.kernels.rows import Normalize, Softmax
from kernelbay_numba.kernels.transposed import Transposed
from kernelbay_numba.kernels.widened import Widened
from kernelbay_numba.pool import replay_on_pool
from kernelbay_numba.steps.direct import ConvolutionRecord
from kernelbay_numba.steps.gemm import Gemm, GemmRecord
from kernelbay_numba.target import NumbaKernel, Target, host_isa

_KERNELS: dict[type[NumbaKernel], tuple[str, ...]] = {
    MatMul: ("MatMul", "Gemm", "kernelbay.FusedMatMul"),
    FusedAttention: ("kernelbay.FusedAttention",),
    Elementwise: tuple(FUNCTIONS),
    Chain: ("kernelbay.Elementwise",),
    Softmax: ("Softmax",),
    Normalize: ("LayerNormalization", "RMSNormalization"),
    Reduce: tuple(RECIPES),
    Rearrange: VIEW_OPERATORS,
    Concat: ("Concat",),
    Gather: ("Gather",),
    Tile: ("Tile",),
    Blocks: ("DepthToSpace", "SpaceToDepth"),
    Pad: ("Pad",),
    ConstantOfShape: ("ConstantOfShape",),
    Transposed: ("ConvTranspose",),
    Pool: ("MaxPool", "AveragePool"),
    LocalResponse: ("LRN",),
    Resize: ("Resize",),
    Attention: ("Attention",),
    CacheAppend: ("kernelbay.CacheAppend",),
    RotaryEmbedding: ("RotaryEmbedding",),
    Recurrent: ("RNN", "GRU", "LSTM"),
    MatMulNBits: ("com.microsoft.MatMulNBits",),
    IntegerMatMul: ("MatMulInteger", "QLinearMatMul", "kernelbay.ScaledMatMul"),
    IntegerConv: ("ConvInteger", "QLinearConv"),
    Quantize: ("QuantizeLinear",),
    Dequantize: ("DequantizeLinear",),
    DynamicQuantize: ("DynamicQuantizeLinear",),
    QuantizedArithmetic: ("kernelbay.QuantizedArithmetic",),
}


class Plugin:
    """The backend for one instruction set; by default, the best that this machine has."""

    def __init__(self, isa: InstructionSet | None = None) -> None:
        self._isa = isa

    @kernelbay.hookimpl
    def kernelbay_kernels(self) -> list[Kernel]:
        kernels = [
            *(kind(op, self._isa) for kind, ops in _KERNELS.items() for op in ops),
            *(found for op in ("Conv", "kernelbay.FusedConv") for found in convolutions(op, self._isa)),
        ]
        only_wide = (
            found
            for found in kernels
            if {"float32", "float16"}.intersection(found.dtypes or ()) == {"float32"}
        )
        return [*kernels, *(Widened(found) for found in only_wide if not found.op.endswith("Linear"))]

    @kernelbay.hookimpl
    def kernelbay_delegates(self) -> list[Delegate]:
        def gemm(context: Context, dtype: str) -> Gemm:
            return Gemm(Target(self._isa or host_isa(), context), dtype)

        gemms = [Delegate("gemm", gemm, "numba", dtype, priority=NumbaKernel.priority) for dtype in REALS]
        return [*gemms, Delegate("replay", replay_on_pool, "numba", priority=NumbaKernel.priority)]

    @kernelbay.hookimpl
    def kernelbay_perf_records(self) -> dict[str, Callable[..., PerfRecord]]:
        return {
            "numba.product": ProductRecord,
            "numba.gemm": GemmRecord,
            "numba.convolution": ConvolutionRecord,
        }

    @kernelbay.hookimpl
    def kernelbay_fingerprint(self) -> str:
        return source_digest()


plugin = Plugin()
