"""The backend's hooks."""

from collections.abc import Callable

import kernelbay
from kernelbay import Context, Delegate, Kernel, PerfRecord
from kernelbay.ops import VIEW_OPERATORS
from kernelbay_numba import code_store
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.expression import FUNCTIONS
from kernelbay_numba.fingerprint import source_digest
from kernelbay_numba.guard import native_guard
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.affine_grid import AffineGrid
from kernelbay_numba.kernels.attention import Attention, FusedAttention
from kernelbay_numba.kernels.cache_append import CacheAppend, RotaryCacheAppend
from kernelbay_numba.kernels.convolution import Depthwise, Direct, FewChannels, Pointwise
from kernelbay_numba.kernels.cumulative import Cumulative
from kernelbay_numba.kernels.deformable import Deformable
from kernelbay_numba.kernels.distances import Distances
from kernelbay_numba.kernels.einsum import Einsum
from kernelbay_numba.kernels.elementwise import Chain, Elementwise
from kernelbay_numba.kernels.extremes import ExtremePosition, Hardmax
from kernelbay_numba.kernels.features import Encoder, Normalizer, Scaler
from kernelbay_numba.kernels.filling import ConstantOfShape, EyeLike, Pad
from kernelbay_numba.kernels.fourier import CosineWindow, Fourier
from kernelbay_numba.kernels.gather import Gather
from kernelbay_numba.kernels.gather_blocks import GatherBlocks
from kernelbay_numba.kernels.gather_elements import GatherElements, GatherND
from kernelbay_numba.kernels.grid_sample import GridSample
from kernelbay_numba.kernels.group_norm import GroupNorm
from kernelbay_numba.kernels.int16 import Int16Convolution, Int16FewChannels, Int16MatMul
from kernelbay_numba.kernels.integers import IntegerConv, IntegerConvAdd, IntegerMatMul, ScaledConv
from kernelbay_numba.kernels.linear_models import Linear
from kernelbay_numba.kernels.local_response import LocalResponse
from kernelbay_numba.kernels.log_softmax import LogSoftmax
from kernelbay_numba.kernels.masks import Compress, NonZero
from kernelbay_numba.kernels.matmul import MatMul
from kernelbay_numba.kernels.matmul_nbits import MatMulNBits
from kernelbay_numba.kernels.movement import Concat, DepthAndSpace, Rearrange, Tile
from kernelbay_numba.kernels.normalization import Normalize
from kernelbay_numba.kernels.one_hot import OneHot
from kernelbay_numba.kernels.planes import Planes
from kernelbay_numba.kernels.pooling import Pool
from kernelbay_numba.kernels.quantization import (
    Dequantize,
    DynamicQuantize,
    Quantize,
    QuantizedArithmetic,
    QuantizeRows,
)
from kernelbay_numba.kernels.ranges import Range
from kernelbay_numba.kernels.recurrent import Recurrent
from kernelbay_numba.kernels.reduction import REDUCTIONS, Reduce
from kernelbay_numba.kernels.regions import MaxRoiPool
from kernelbay_numba.kernels.resize import Resize
from kernelbay_numba.kernels.reversal import ReverseSequence
from kernelbay_numba.kernels.roi_align import RoiAlign
from kernelbay_numba.kernels.rotary import RotaryEmbedding
from kernelbay_numba.kernels.scatter import ScatterElements, ScatterND, TensorScatter
from kernelbay_numba.kernels.softmax import Softmax
from kernelbay_numba.kernels.standardization import LpNormalization, MeanVarianceNormalization
from kernelbay_numba.kernels.suppression import Suppression
from kernelbay_numba.kernels.texts import FullMatch, MurmurHash
from kernelbay_numba.kernels.top_k import TopK
from kernelbay_numba.kernels.transposed import Transposed
from kernelbay_numba.kernels.trees import Trees
from kernelbay_numba.kernels.triangles import Trilu
from kernelbay_numba.kernels.unfolding import Col2Im, MaxUnpool
from kernelbay_numba.kernels.widened import Widened, can_be_widened
from kernelbay_numba.kernels.winograd import ALGORITHMS, Winograd
from kernelbay_numba.levels import LEVELS
from kernelbay_numba.pool import patchable_replay_on_pool, replay_on_pool
from kernelbay_numba.steps.direct import ConvolutionRecord
from kernelbay_numba.steps.gemm import Gemm, GemmRecord
from kernelbay_numba.steps.int16 import Int16Record
from kernelbay_numba.steps.products import ProductRecord
from kernelbay_numba.target import NumbaKernel, Target, isa_at

_CONVOLUTIONS = ("Conv", "kernelbay.FusedConv")

_KERNELS: dict[type[NumbaKernel], tuple[str, ...]] = {
    MatMul: ("MatMul", "Gemm", "kernelbay.FusedMatMul"),
    FusedAttention: ("kernelbay.FusedAttention", "kernelbay.MaskedAttention"),
    Elementwise: tuple(FUNCTIONS),
    Chain: ("kernelbay.Elementwise",),
    Softmax: ("Softmax",),
    LogSoftmax: ("LogSoftmax",),
    Hardmax: ("Hardmax",),
    ExtremePosition: ("ArgMax", "ArgMin"),
    TopK: ("TopK",),
    Normalize: ("LayerNormalization", "RMSNormalization"),
    Reduce: tuple(REDUCTIONS),
    LpNormalization: ("LpNormalization",),
    MeanVarianceNormalization: ("MeanVarianceNormalization",),
    Einsum: ("Einsum",),
    Fourier: ("DFT", "STFT"),
    CosineWindow: ("HannWindow", "HammingWindow", "BlackmanWindow"),
    Rearrange: VIEW_OPERATORS,
    Concat: ("Concat",),
    Gather: ("Gather",),
    GatherElements: ("GatherElements",),
    GatherND: ("GatherND",),
    GatherBlocks: ("com.microsoft.GatherBlockQuantized",),
    ScatterElements: ("ScatterElements",),
    ScatterND: ("ScatterND",),
    TensorScatter: ("TensorScatter",),
    OneHot: ("OneHot",),
    Trilu: ("Trilu",),
    Cumulative: ("CumSum", "CumProd"),
    NonZero: ("NonZero",),
    Compress: ("Compress",),
    Tile: ("Tile",),
    DepthAndSpace: ("DepthToSpace", "SpaceToDepth"),
    Pad: ("Pad",),
    ConstantOfShape: ("ConstantOfShape",),
    Range: ("Range",),
    EyeLike: ("EyeLike",),
    ReverseSequence: ("ReverseSequence",),
    AffineGrid: ("AffineGrid",),
    Col2Im: ("Col2Im",),
    MaxUnpool: ("MaxUnpool",),
    GridSample: ("GridSample",),
    RoiAlign: ("RoiAlign",),
    MaxRoiPool: ("MaxRoiPool",),
    Deformable: ("DeformConv",),
    Direct: _CONVOLUTIONS,
    FewChannels: _CONVOLUTIONS,
    Pointwise: _CONVOLUTIONS,
    Depthwise: _CONVOLUTIONS,
    Transposed: ("ConvTranspose",),
    GroupNorm: ("InstanceNormalization", "GroupNormalization", "kernelbay.FusedGroupNorm"),
    Planes: ("Conv", "MaxPool", "AveragePool"),
    Pool: ("MaxPool", "AveragePool"),
    LocalResponse: ("LRN",),
    Resize: ("Resize",),
    Attention: ("Attention",),
    CacheAppend: ("kernelbay.CacheAppend",),
    RotaryCacheAppend: ("kernelbay.RotaryCacheAppend",),
    RotaryEmbedding: ("RotaryEmbedding",),
    Recurrent: ("RNN", "GRU", "LSTM"),
    MatMulNBits: ("com.microsoft.MatMulNBits", "kernelbay.FusedMatMulNBits"),
    IntegerMatMul: ("MatMulInteger", "QLinearMatMul", "kernelbay.ScaledMatMul"),
    IntegerConv: ("ConvInteger", "QLinearConv"),
    IntegerConvAdd: ("kernelbay.QLinearConvAdd",),
    ScaledConv: ("kernelbay.ScaledConv",),
    Quantize: ("QuantizeLinear",),
    Dequantize: ("DequantizeLinear",),
    DynamicQuantize: ("DynamicQuantizeLinear",),
    QuantizedArithmetic: ("kernelbay.QuantizedArithmetic",),
    Trees: ("ai.onnx.ml.TreeEnsemble",),
}
_WITHOUT_HALVES: dict[type[NumbaKernel], tuple[str, ...]] = {
    Trees: ("ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier"),
    Linear: (
        "ai.onnx.ml.LinearRegressor",
        "ai.onnx.ml.LinearClassifier",
        "ai.onnx.ml.SVMRegressor",
        "ai.onnx.ml.SVMClassifier",
    ),
    QuantizeRows: ("kernelbay.QuantizeRows",),
    Suppression: ("NonMaxSuppression",),
    Distances: ("com.microsoft.CDist",),
    FullMatch: ("RegexFullMatch",),
    MurmurHash: ("com.microsoft.MurmurHash3",),
    Scaler: ("ai.onnx.ml.Scaler",),
    Normalizer: ("ai.onnx.ml.Normalizer",),
    Encoder: ("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.OneHotEncoder"),
}
"""These operators take no half precision, so their kernels are not widened."""
_AT_HIGH_PRECISION: dict[type[NumbaKernel], tuple[str, ...]] = {
    Int16MatMul: _KERNELS[MatMul],
    Int16Convolution: _CONVOLUTIONS,
    Int16FewChannels: _CONVOLUTIONS,
}
"""These are not widened either: a plan widens half precision itself, and then comes to them."""


class Plugin:
    """The backend for one instruction set; by default, the best that this machine has."""

    def __init__(self, isa: InstructionSet | None = None) -> None:
        self._isa = isa

    @kernelbay.hookimpl
    def kernelbay_kernels(self) -> list[Kernel]:
        kernels = [kernel_class(op, self._isa) for kernel_class, ops in _KERNELS.items() for op in ops]
        kernels += [Winograd(op, self._isa, algorithm) for op in _CONVOLUTIONS for algorithm in ALGORITHMS]
        kernels += [Widened(kernel) for kernel in kernels if can_be_widened(kernel)]
        for table in (_WITHOUT_HALVES, _AT_HIGH_PRECISION):
            kernels += [kernel_class(op, self._isa) for kernel_class, ops in table.items() for op in ops]
        return list(kernels)

    @kernelbay.hookimpl
    def kernelbay_delegates(self) -> list[Delegate]:
        def gemm(context: Context, dtype: str) -> Gemm:
            return Gemm(Target(self._isa or isa_at(context.level), context), dtype)

        gemms = [Delegate("gemm", gemm, "numba", dtype, priority=NumbaKernel.priority) for dtype in REALS]
        return [
            *gemms,
            Delegate("replay", replay_on_pool, "numba", priority=NumbaKernel.priority),
            Delegate("patchable_replay", patchable_replay_on_pool, "numba", priority=NumbaKernel.priority),
            Delegate("guard", native_guard, "numba", priority=NumbaKernel.priority),
            Delegate("code store", lambda context: code_store, "numba", priority=NumbaKernel.priority),
        ]

    @kernelbay.hookimpl
    def kernelbay_perf_records(self) -> dict[str, Callable[..., PerfRecord]]:
        return {
            "numba.product": ProductRecord,
            "numba.gemm": GemmRecord,
            "numba.convolution": ConvolutionRecord,
            "numba.int16": Int16Record,
        }

    @kernelbay.hookimpl
    def kernelbay_fingerprint(self) -> str:
        return source_digest()

    @kernelbay.hookimpl
    def kernelbay_levels(self) -> list[str]:
        return [level.name for level in LEVELS]


plugin = Plugin()
