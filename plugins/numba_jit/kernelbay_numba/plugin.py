"""The backend's hooks."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeAlias

import kernelbay
from kernelbay import Context, Delegate, LazyKernels, PerfRecord
from kernelbay.ops import VIEW_OPERATORS
from kernelbay_numba import code_store
from kernelbay_numba.code.cache import obstacle
from kernelbay_numba.code.host import require_known_architecture
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.expression import FUNCTIONS
from kernelbay_numba.fingerprint import source_digest
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.widened import Widened, can_be_widened
from kernelbay_numba.levels import LEVELS
from kernelbay_numba.pool import patchable_replay_on_pool, replay_on_pool
from kernelbay_numba.shortcut import native_shortcut
from kernelbay_numba.steps.direct import ConvolutionRecord
from kernelbay_numba.steps.gemm import Gemm, GemmRecord
from kernelbay_numba.steps.int16 import Int16Record
from kernelbay_numba.steps.products import ProductRecord
from kernelbay_numba.target import NumbaKernel, Target, isa_at

_Table: TypeAlias = dict[str, tuple[str, ...]]
"""Operators by their kernel's module in `kernels/` and its class. A program imports only those it uses."""

_REDUCTIONS = (
    "ReduceSum",
    "ReduceMean",
    "ReduceSumSquare",
    "ReduceL1",
    "ReduceL2",
    "ReduceProd",
    "ReduceMax",
    "ReduceMin",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "GlobalAveragePool",
    "GlobalMaxPool",
)
_CONVOLUTIONS = ("Conv", "kernelbay.FusedConv")

_KERNELS: _Table = {
    "matmul.MatMul": ("MatMul", "Gemm", "kernelbay.FusedMatMul"),
    "attention.FusedAttention": ("kernelbay.FusedAttention", "kernelbay.MaskedAttention"),
    "elementwise.Elementwise": tuple(FUNCTIONS),
    "elementwise.Chain": ("kernelbay.Elementwise",),
    "softmax.Softmax": ("Softmax",),
    "log_softmax.LogSoftmax": ("LogSoftmax",),
    "extremes.Hardmax": ("Hardmax",),
    "extremes.ExtremePosition": ("ArgMax", "ArgMin"),
    "top_k.TopK": ("TopK",),
    "normalization.Normalize": ("LayerNormalization", "RMSNormalization"),
    "reduction.Reduce": _REDUCTIONS,
    "standardization.LpNormalization": ("LpNormalization",),
    "standardization.MeanVarianceNormalization": ("MeanVarianceNormalization",),
    "einsum.Einsum": ("Einsum",),
    "fourier.Fourier": ("DFT", "STFT"),
    "fourier.CosineWindow": ("HannWindow", "HammingWindow", "BlackmanWindow"),
    "movement.Rearrange": VIEW_OPERATORS,
    "movement.Concat": ("Concat",),
    "gather.Gather": ("Gather",),
    "gather_elements.GatherElements": ("GatherElements",),
    "gather_elements.GatherND": ("GatherND",),
    "gather_blocks.GatherBlocks": ("com.microsoft.GatherBlockQuantized",),
    "scatter.ScatterElements": ("ScatterElements",),
    "scatter.ScatterND": ("ScatterND",),
    "scatter.TensorScatter": ("TensorScatter",),
    "one_hot.OneHot": ("OneHot",),
    "triangles.Trilu": ("Trilu",),
    "cumulative.Cumulative": ("CumSum", "CumProd"),
    "masks.NonZero": ("NonZero",),
    "masks.Compress": ("Compress",),
    "movement.Tile": ("Tile",),
    "movement.DepthAndSpace": ("DepthToSpace", "SpaceToDepth"),
    "filling.Pad": ("Pad",),
    "filling.ConstantOfShape": ("ConstantOfShape",),
    "ranges.Range": ("Range",),
    "filling.EyeLike": ("EyeLike",),
    "reversal.ReverseSequence": ("ReverseSequence",),
    "affine_grid.AffineGrid": ("AffineGrid",),
    "unfolding.Col2Im": ("Col2Im",),
    "unfolding.MaxUnpool": ("MaxUnpool",),
    "grid_sample.GridSample": ("GridSample",),
    "roi_align.RoiAlign": ("RoiAlign",),
    "regions.MaxRoiPool": ("MaxRoiPool",),
    "deformable.Deformable": ("DeformConv",),
    "convolution.Direct": _CONVOLUTIONS,
    "convolution.FewChannels": _CONVOLUTIONS,
    "convolution.Pointwise": _CONVOLUTIONS,
    "convolution.Depthwise": _CONVOLUTIONS,
    "winograd.Winograd": _CONVOLUTIONS,
    "transposed.Transposed": ("ConvTranspose",),
    "group_norm.GroupNorm": ("InstanceNormalization", "GroupNormalization", "kernelbay.FusedGroupNorm"),
    "planes.Planes": ("Conv", "MaxPool", "AveragePool"),
    "pooling.Pool": ("MaxPool", "AveragePool"),
    "local_response.LocalResponse": ("LRN",),
    "resize.Resize": ("Resize",),
    "attention.Attention": ("Attention",),
    "cache_append.CacheAppend": ("kernelbay.CacheAppend",),
    "cache_append.RotaryCacheAppend": ("kernelbay.RotaryCacheAppend",),
    "rotary.RotaryEmbedding": ("RotaryEmbedding",),
    "recurrent.Recurrent": ("RNN", "GRU", "LSTM"),
    "matmul_nbits.MatMulNBits": ("com.microsoft.MatMulNBits", "kernelbay.FusedMatMulNBits"),
    "integers.IntegerMatMul": ("MatMulInteger", "QLinearMatMul", "kernelbay.ScaledMatMul"),
    "integers.IntegerConv": ("ConvInteger", "QLinearConv"),
    "integers.IntegerConvAdd": ("kernelbay.QLinearConvAdd",),
    "integer_winograd.WinogradConv": ("ConvInteger", "QLinearConv"),
    "integer_winograd.WinogradConvAdd": ("kernelbay.QLinearConvAdd",),
    "integer_winograd.WinogradScaledConv": ("kernelbay.ScaledConv",),
    "integer_winograd.ScaledWinogradConv": ("kernelbay.ScaledWinogradConv",),
    "integers.ScaledConv": ("kernelbay.ScaledConv",),
    "quantization.Quantize": ("QuantizeLinear",),
    "quantization.Dequantize": ("DequantizeLinear",),
    "quantization.DynamicQuantize": ("DynamicQuantizeLinear",),
    "quantization.QuantizedArithmetic": ("kernelbay.QuantizedArithmetic",),
    "trees.Trees": ("ai.onnx.ml.TreeEnsemble",),
}
_WITHOUT_HALVES: _Table = {
    "trees.Trees": ("ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier"),
    "linear_models.Linear": (
        "ai.onnx.ml.LinearRegressor",
        "ai.onnx.ml.LinearClassifier",
        "ai.onnx.ml.SVMRegressor",
        "ai.onnx.ml.SVMClassifier",
    ),
    "quantization.QuantizeRows": ("kernelbay.QuantizeRows",),
    "suppression.Suppression": ("NonMaxSuppression",),
    "distances.Distances": ("com.microsoft.CDist",),
    "texts.FullMatch": ("RegexFullMatch",),
    "texts.MurmurHash": ("com.microsoft.MurmurHash3",),
    "vocabularies.TextEncoder": ("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper"),
    "vocabularies.TextOneHot": ("ai.onnx.ml.OneHotEncoder",),
    "vocabularies.NGramCounts": ("TfIdfVectorizer",),
    "features.Scaler": ("ai.onnx.ml.Scaler",),
    "features.Normalizer": ("ai.onnx.ml.Normalizer",),
    "features.Encoder": ("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.OneHotEncoder"),
}
"""These operators take no half precision, so their kernels are not widened."""
_AT_HIGH_PRECISION: _Table = {
    "int16.Int16MatMul": _KERNELS["matmul.MatMul"],
    "int16.Int16Convolution": _CONVOLUTIONS,
    "int16.Int16FewChannels": _CONVOLUTIONS,
    "int16_winograd.Int16Winograd": _CONVOLUTIONS,
    "int16_attention.Int16FusedAttention": _KERNELS["attention.FusedAttention"],
    "int16_attention.Int16Attention": _KERNELS["attention.Attention"],
}
"""These are not widened either: a plan widens half precision itself, and then comes to them."""


class Plugin:
    """The backend for one instruction set; by default, the best that this machine has."""

    def __init__(self, isa: InstructionSet | None = None) -> None:
        self._isa = isa

    @kernelbay.hookimpl
    def kernelbay_kernels(self) -> list[LazyKernels]:
        require_known_architecture()
        tables = (_KERNELS, _WITHOUT_HALVES, _AT_HIGH_PRECISION)
        ops = dict.fromkeys(op for table in tables for row in table.values() for op in row)
        return [LazyKernels(ops, self._kernels_of)]

    def _kernels_of(self, op: str) -> list[NumbaKernel]:
        kernels = self._kernels_in(_KERNELS, op)
        kernels += [Widened(kernel) for kernel in kernels if can_be_widened(kernel)]
        return kernels + self._kernels_in(_WITHOUT_HALVES, op) + self._kernels_in(_AT_HIGH_PRECISION, op)

    def _kernels_in(self, table: _Table, op: str) -> list[NumbaKernel]:
        kernels = []
        for path, ops in table.items():
            if op in ops:
                module, _, name = path.partition(".")
                kernel_class = getattr(import_module(f"kernelbay_numba.kernels.{module}"), name)
                kernels += kernel_class.variants(op, self._isa)
        return kernels

    @kernelbay.hookimpl
    def kernelbay_delegates(self) -> list[Delegate]:
        def gemm(context: Context, dtype: str) -> Gemm:
            return Gemm(Target(self._isa or isa_at(context.level), context), dtype)

        gemms = [Delegate("gemm", gemm, "numba", dtype, priority=NumbaKernel.priority) for dtype in REALS]
        return [
            *gemms,
            Delegate("replay", replay_on_pool, "numba", priority=NumbaKernel.priority),
            Delegate("patchable_replay", patchable_replay_on_pool, "numba", priority=NumbaKernel.priority),
            Delegate("shortcut", native_shortcut, "numba", priority=NumbaKernel.priority),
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

    @kernelbay.hookimpl
    def kernelbay_obstacle(self) -> str | None:
        return obstacle()


plugin = Plugin()
