"""Products and convolutions at precision "high", in scaled int16. `steps/rounding.py` has the method.

They compete with the float32 kernels by their costs. Weights that are not dense stay in float32.
"""

from collections.abc import Hashable, Iterable
from itertools import product
from math import prod

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, GemmProblem, Matrices, NativeLaunch
from kernelbay.ops import DType, Shape, ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.kernels.matmul import MatMul, as_gemm, constant_matrix
from kernelbay_numba.steps.convolution import Convolution, ConvolutionKernel, estimated_cost, window_of
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.direct import add_direct, default_record, pack_filters
from kernelbay_numba.steps.epilogue import RowStrides
from kernelbay_numba.steps.gemm import Gemm, default_gemm_record
from kernelbay_numba.steps.int16 import (
    COST_PER_CALL,
    COST_PER_ROUNDING,
    Int16Product,
    Int16Record,
    add_int16_product,
    int16_multiply_adds,
)
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.rounding import (
    MOST_DEPTH,
    WORD_BYTES,
    RoundedMatrices,
    add_rounding,
    make_conditional,
    pack_rounded,
)
from kernelbay_numba.steps.views import View, scalar_view
from kernelbay_numba.steps.windows import FEW_CHANNELS, MOST_AXES, Windows, with_long_taps
from kernelbay_numba.toolkit import Target

_ELEMENT = np.dtype(np.float32)
# Each matrix of a batch of B has steps of its own.
_MOST_MATRICES = 64
# These times are in multiply-adds of float32: to stream a float32 in from memory, to start the steps for one
# B that is known only at run time, and to come to one tap of a window.
_COST_PER_WEIGHT = 16
_COST_PER_MATRIX = 1_000_000
_COST_PER_TAP = 64


class Int16MatMul(MatMul):
    """A product in scaled int16, at precision "high"."""

    name = "int16"
    dtypes = FLOAT32
    precision = "high"

    def declines(self, call: Call) -> str | None:
        problem = as_gemm(call).problem
        if not call.outputs[0].size or not problem.k:
            return "needs inputs that are not empty"
        if problem.n == 1:
            return "needs several columns"
        if call.input(0).value is not None and call.input(1).ndim == 2 and not problem.constant_b:
            return "needs the weights on the right, or it would scale the samples of a batch together"
        if len(problem.batch) > MOST_AXES or _matrices_of_b(problem) > _MOST_MATRICES:
            return f"takes at most {MOST_AXES} axes of a batch, and {_MOST_MATRICES} matrices of B"
        return super().declines(call)

    def cost(self, call: Call, context: Context) -> float:
        """Its time less that of the float32 kernel, whose own cost is 0."""
        target = self.target(context)
        problem = as_gemm(call).problem
        matrices = _matrices_of_b(problem)
        rows = prod(problem.batch) * problem.m // matrices
        weights = problem.k * problem.n
        in_int16 = int16_multiply_adds(target.isa, rows, problem.k, problem.n) + COST_PER_CALL
        if problem.constant_b:
            in_int16 += _COST_PER_WEIGHT * weights // 2
            in_float32 = (rows + _COST_PER_WEIGHT) * weights
        else:
            threads_per_block = ceil_div(target.threads, ceil_div(problem.k, MOST_DEPTH))
            in_int16 += COST_PER_ROUNDING * weights * threads_per_block + _COST_PER_MATRIX
            in_float32 = rows * weights
        return matrices * (in_int16 - in_float32)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return Int16Record().variations()

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> object:
        b = constant_matrix(call)
        if b is None:
            return None
        target = self.target(context)
        rounded = pack_rounded(target, b[np.newaxis])
        return Gemm(target, "float32").pack(b, default_gemm_record(target)) if rounded is None else rounded

    def _add_product(
        self,
        launch: NativeLaunch,
        target: Target,
        problem: GemmProblem,
        dtype: DType,
        packed: object,
        record: PerfRecord,
    ) -> None:
        if isinstance(packed, Panels):
            Gemm(target, "float32").add_steps(launch, problem, packed, default_gemm_record(target))
        elif packed is not None:
            b = RoundedMatrices.of(problem.k, problem.n, target.isa.panel_width("float32"))
            add_int16_product(
                launch, target, _as_int16(launch, target, problem, b._replace(start=packed)), record
            )
        else:
            for single in _one_for_each_b(problem):
                _add_with_changing_b(launch, target, single, record)


def _matrices_of_b(problem: GemmProblem) -> int:
    return prod(problem.batch) if any(problem.b.batch_strides) else 1


def _one_for_each_b(problem: GemmProblem) -> Iterable[GemmProblem]:
    """The problem as products that each have a single B."""
    if not any(problem.b.batch_strides):
        yield problem
        return

    def matrix_at(matrices: Matrices, index: Shape) -> Matrices:
        offset = sum(position * stride for position, stride in zip(index, matrices.batch_strides))
        return matrices._replace(address=matrices.address.plus(offset * WORD_BYTES), batch_strides=())

    epilogue = problem.epilogue
    for number, index in enumerate(product(*map(range, problem.batch))):
        offset = number * problem.m * problem.n * WORD_BYTES
        residual = None if epilogue.residual is None else epilogue.residual.plus(offset)
        yield problem._replace(
            batch=(),
            a=matrix_at(problem.a, index),
            b=matrix_at(problem.b, index),
            c=problem.c.plus(offset),
            epilogue=epilogue._replace(residual=residual),
        )


def _add_with_changing_b(
    launch: NativeLaunch, target: Target, problem: GemmProblem, record: PerfRecord
) -> None:
    """Only the run shows whether B is dense, so the launch has the steps for both cases."""
    b = _with_contiguous_rows(
        launch, target, problem.b.address, (problem.k, problem.n), _strides(problem.b)[-2:]
    )
    rounded = add_rounding(launch, target, b.address, b.spec.strides[0], problem.k, problem.n)
    first = len(launch.steps)
    Gemm(target, "float32").add_steps(launch, problem, None, default_gemm_record(target))
    make_conditional(launch, target, first, rounded, if_dense=False)
    first = len(launch.steps)
    add_int16_product(launch, target, _as_int16(launch, target, problem, rounded), record)
    make_conditional(launch, target, first, rounded, if_dense=True)


def _strides(matrices: Matrices) -> Shape:
    return (*matrices.batch_strides, matrices.row_stride, matrices.column_stride)


def _with_contiguous_rows(
    launch: NativeLaunch, target: Target, address: Address, shape: Shape, strides: Shape
) -> View:
    view = View(address, Spec(shape, _ELEMENT, strides))
    return view if strides[-1] == 1 else contiguous(launch, target, view)


def _as_int16(launch: NativeLaunch, target: Target, problem: GemmProblem, b: RoundedMatrices) -> Int16Product:
    """A is seen as one image, whose channels are K and whose pixels are the rows of all the batch."""
    a = _with_contiguous_rows(
        launch, target, problem.a.address, (*problem.batch, problem.m, problem.k), _strides(problem.a)
    )
    sizes, strides = a.spec.shape[:-1], a.spec.strides[:-1]
    if len(sizes) == 1:
        sizes, strides = (1, *sizes), (0, *strides)
    image = Spec((sizes[0], problem.k, *sizes[1:]), _ELEMENT, (strides[0], 1, *strides[1:]))
    axes = len(sizes) - 1
    return Int16Product(
        windows=Windows(View(a.address, image), offsets=([0],) * axes, strides=(1,) * axes, counts=sizes[1:]),
        groups=1,
        b=b,
        y=problem.c,
        strides=RowStrides(result=problem.n, residual=problem.n),
        epilogue=problem.epilogue,
    )


class Int16Convolution(ConvolutionKernel):
    """Each window is a row of a product in scaled int16, at precision "high"."""

    name = "int16"
    precision = "high"
    _most_depth = MOST_DEPTH

    def declines(self, call: Call) -> str | None:
        if call.input(1).value is None:
            return "needs constant weights"
        return super().declines(call)

    def cost(self, call: Call, context: Context) -> float:
        weights = call.input(1)
        groups = call.attributes["group"]
        rows = call.outputs[0].size // max(weights.shape[0], 1)
        multiply_adds = int16_multiply_adds(
            self.target(context).isa, groups * rows, prod(weights.shape[1:]), weights.shape[0] // groups
        )
        multiply_adds += groups * rows * _COST_PER_TAP * self._taps(weights.shape[2:]) + COST_PER_CALL
        own = estimated_cost(multiply_adds, weights=weights.size // 2)
        window = window_of(call)
        is_pointwise = prod(window.kernel) * prod(window.strides) * groups == 1
        # The float32 kernel for 1×1 filters gives its cost as 0.
        return own - super().cost(call, context) if is_pointwise else own

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return Int16Record().variations()

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> Array | Panels:
        """The filters are rounded tap by tap, or packed in float32 if they are not dense."""
        groups, filters = weights.shape[:2]
        by_tap = np.moveaxis(weights, (2, 1), (-2, -1)).reshape(groups, -1, filters)
        rounded = pack_rounded(target, by_tap, self._most_depth)
        return pack_filters(target, weights) if rounded is None else rounded

    def _taps(self, kernel: Shape) -> int:
        return prod(kernel)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: Array | Panels,
        record: PerfRecord,
    ) -> None:
        if isinstance(packed, Panels):
            add_direct(launch, target, convolution, packed, default_record(target))
            return
        depth = convolution.windows.taps * convolution.depth
        b = RoundedMatrices.of(
            depth, convolution.filters, target.isa.panel_width("float32"), self._most_depth
        )
        of_windows = Int16Product(
            windows=convolution.windows,
            groups=convolution.groups,
            b=b._replace(start=packed),
            y=convolution.y,
            strides=convolution.pixel_strides,
            epilogue=convolution.epilogue,
        )
        add_int16_product(launch, target, of_windows, record)


class Int16FewChannels(Int16Convolution):
    """For a first layer, at precision "high". In a padded copy, a row of the window is one long tap."""

    name = "int16_few_channels"
    laid_out = (3,)  # The image is copied anyway, so it may come in any layout.
    _most_depth = 256  # A picture is smooth, so most of a filter's sum cancels, and its error does not.

    def declines(self, call: Call) -> str | None:
        if call.attributes["group"] > 1 or call.input(0).shape[1] >= FEW_CHANNELS:
            return f"is for one group of under {FEW_CHANNELS} channels"
        if window_of(call).dilations[-1] > 1 or call.input(1).shape[-1] == 1:
            return "needs several taps along the last axis, with no dilation there"
        return super().declines(call)

    def cost(self, call: Call, context: Context) -> float:
        return 0.9 * super().cost(call, context)

    def _taps(self, kernel: Shape) -> int:
        return prod(kernel[:-1])

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: Array | Panels,
        record: PerfRecord,
    ) -> None:
        windows = with_long_taps(launch, target, convolution.windows, scalar_view(0, _ELEMENT))
        super()._add_steps(launch, target, convolution._replace(windows=windows), packed, record)
