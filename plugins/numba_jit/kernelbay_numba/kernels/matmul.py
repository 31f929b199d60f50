"""MatMul, Gemm and FusedMatMul, on whichever "gemm" delegate the record names."""

from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices, NativeLaunch
from kernelbay.ops import DType, broadcast
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import add_fill
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.epilogue import activation_refusal, add_epilogue
from kernelbay_numba.steps.gemm import matrices, result_of
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.products import (
    ProductRecord,
    add_product,
    pack_for_product,
    product_packing,
    product_records,
)
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.walk import Axis, merged_axes
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target


class _Product(NamedTuple):
    """A call as a gemm, and what the gemm's epilogue cannot express."""

    problem: GemmProblem
    late_addends: list[int]
    """The inputs that are added in a step of their own, which then applies the activation too."""


class MatMul(NumbaKernel):
    """A blocked product on the best gemm delegate, with constant weights packed once."""

    name = "gemm"
    dtypes: Sequence[str] = REALS

    def declines(self, call: Call) -> str | None:
        return activation_refusal(call.attributes.get("activation"), call.dtype)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        problem = as_gemm(call).problem
        return [PerfRecord()] if _is_empty(problem) else product_records(context, call.dtype, problem)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return product_packing(context, call.dtype, record) if _is_packed(call, record) else None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> object:
        matrix = constant_matrix(call) if _is_packed(call, record) else None
        return None if matrix is None else pack_for_product(context, call.dtype, matrix, record)

    def reshape(self, call: Call, prepared: object, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        output = output_view(call)
        if not output.spec.size:
            return launch
        target = self.target(context)
        dtype = output.spec.dtype
        problem, late_addends = as_gemm(call)
        if _is_empty(problem):
            add_fill(launch, target, output)
            add_epilogue(launch, target, problem.epilogue, result_of(problem, dtype))
        else:
            self._add_product(launch, target, problem, dtype, prepared, record)
        if late_addends:
            _add_late_addends(launch, target, call, late_addends)
        return launch

    def _add_product(
        self,
        launch: NativeLaunch,
        target: Target,
        problem: GemmProblem,
        dtype: DType,
        packed: object,
        record: PerfRecord,
    ) -> None:
        """Add the steps of a product that is not empty."""
        add_product(launch, target, problem, dtype, packed, record)


def constant_matrix(call: Call) -> Array | None:
    """B as [k, n], if it is one constant matrix."""
    b = call.input(1).value
    if b is None or not _has_constant_b(call):
        return None
    if call.attributes.get("transB"):
        b = b.T
    return b.reshape(b.shape[-2:] if b.ndim > 1 else (-1, 1))


def _add_late_addends(launch: NativeLaunch, target: Target, call: Call, positions: list[int]) -> None:
    output = output_view(call)
    formula = Formula(output.spec.dtype)
    result = formula.operand(output)
    for position in positions:
        addend = formula.operand(input_view(call, position))
        beta = formula.number(call.attributes.get("beta", 1.0))
        result = formula.apply("Add", result, formula.apply("Mul", addend, beta))
    if activation := call.attributes.get("activation"):
        formula.apply(activation, result)
    formula.add_step(launch, target, output)


def _is_empty(problem: GemmProblem) -> bool:
    return prod(problem.batch) * problem.m * problem.n * problem.k == 0


def _has_constant_b(call: Call) -> bool:
    b = call.input(1)
    return b.value is not None and prod(b.shape[:-2]) == 1


def _is_packed(call: Call, record: PerfRecord) -> bool:
    """An empty product has no delegate, and so no `ProductRecord`."""
    return isinstance(record, ProductRecord) and _has_constant_b(call)


def _transposed(spec: Spec) -> Spec:
    return Spec(spec.shape[::-1], spec.dtype, spec.strides[::-1])


def _as_column(vector: Spec) -> Spec:
    return Spec((*vector.shape, 1), vector.dtype, (*vector.strides, 1))


def _operands(call: Call) -> tuple[Spec, Spec]:
    """A and B with at least two axes, as they are multiplied. A vector is a row of A or a column of B."""
    a, b = call.input(0), call.input(1)
    if a.ndim == 1:
        a = _transposed(_as_column(a))
    elif call.attributes.get("transA"):
        a = _transposed(a)
    if b.ndim == 1:
        b = _as_column(b)
    elif call.attributes.get("transB"):
        b = _transposed(b)
    return a, b


def as_gemm(call: Call) -> _Product:
    a_spec, b_spec = _operands(call)
    batch = broadcast(a_spec.shape[:-2], b_spec.shape[:-2])
    m, k = a_spec.shape[-2:]
    n = b_spec.shape[-1]
    a = matrices(View(Address.input(0), a_spec), batch)
    b = matrices(View(Address.input(1), b_spec), batch)
    if batch and not any(b.batch_strides):
        # One B serves the whole batch, so this is one tall product if A's rows are evenly spaced.
        row_axes = merged_axes((*batch, m), [(*a.batch_strides, a.row_stride)]) or [Axis(1, (1,))]
        if len(row_axes) == 1:
            batch = ()
            m = row_axes[0].size
            a = Matrices(a.address, row_stride=row_axes[0].strides[0], column_stride=a.column_stride)
            b = b._replace(batch_strides=())
    epilogue, late_addends = _epilogue(call, n)
    problem = GemmProblem(
        batch=batch,
        m=m,
        n=n,
        k=k,
        a=a,
        b=b,
        c=Address.output(),
        constant_b=_has_constant_b(call),
        epilogue=epilogue,
    )
    return _Product(problem, late_addends)


def _epilogue(call: Call, n: int) -> tuple[Epilogue, list[int]]:
    """The gemm's epilogue, and the positions of the addends that are neither its bias nor its residual."""
    beta = call.attributes.get("beta", 1.0)
    bias = None
    residual = None
    late_addends = []
    for position, spec in enumerate(call.inputs[2:], start=2):
        if spec is None or beta == 0:
            continue
        is_plain = beta == 1 and not spec.strided
        is_a_row = spec.size == n and (n == 1 or spec.shape[-1] == n)
        if is_plain and is_a_row and bias is None:
            bias = Address.input(position)
        elif is_plain and spec.size == call.outputs[0].size and residual is None:
            residual = Address.input(position)
        else:
            late_addends.append(position)
    epilogue = Epilogue(
        alpha=call.attributes.get("alpha", 1.0),
        bias=bias,
        residual=residual,
        activation=None if late_addends else call.attributes.get("activation"),
    )
    return epilogue, late_addends
