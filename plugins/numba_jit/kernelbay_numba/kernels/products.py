"""MatMul, Gemm and FusedMatMul, on whichever "gemm" delegate the record names."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from kernelbay import Call, Context, KernelError, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, GemmProblem, GemmRoutine, Matrices, NativeLaunch
from kernelbay.ops import DType, broadcast, dtype_name
from kernelbay_numba.expression import REALS
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import add_fill
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.epilogue import add_epilogue
from kernelbay_numba.steps.gemm import matrices, result_of
from kernelbay_numba.steps.walk import View, merged_axes
from kernelbay_numba.target import NumbaKernel, Target


@dataclass(frozen=True)
class ProductRecord(PerfRecord):
    implementation: str
    """The gemm delegate's."""
    settings: PerfRecord
    """That delegate's own record."""


class Product(NamedTuple):
    """A call as a gemm, and what its epilogue cannot express."""

    problem: GemmProblem
    terms: tuple[tuple[int, float], ...] = ()
    """Inputs that are added afterwards, each with its factor."""
    activation: str | None = None


def gemm_routine(context: Context, dtype: str, record: PerfRecord) -> tuple[GemmRoutine, PerfRecord]:
    assert isinstance(record, ProductRecord)
    for delegate in context.delegates.matching("gemm", dtype, "vector"):
        if delegate.implementation == record.implementation:
            return delegate.factory(context, dtype), record.settings
    raise KernelError(f"no gemm delegate is named {record.implementation!r}")


def product_records(context: Context, dtype: str, problem: GemmProblem) -> Iterator[ProductRecord]:
    """A record for each setting of each delegate that takes the problem, best delegate first."""
    tag = "vector" if 1 in (problem.m, problem.n) else "general"
    for delegate in context.delegates.matching("gemm", dtype, tag):
        routine: GemmRoutine = delegate.factory(context, dtype)
        given = problem if routine.has_epilogue else problem._replace(epilogue=Epilogue())
        if not routine.declines(given):
            yield from (
                ProductRecord(delegate.implementation, settings) for settings in routine.configs(given)
            )


def add_product(
    launch: NativeLaunch, target: Target, problem: GemmProblem, dtype: DType, packed: Any, record: PerfRecord
) -> None:
    routine, settings = gemm_routine(target.context, dtype_name(dtype), record)
    if routine.has_epilogue:
        routine.add_steps(launch, problem, packed, settings)
    else:
        routine.add_steps(launch, problem._replace(epilogue=Epilogue()), packed, settings)
        add_epilogue(launch, target, problem.epilogue, result_of(problem, dtype))


class MatMul(NumbaKernel):
    """A blocked product on the best gemm delegate, with constant weights packed once."""

    name = "gemm"
    dtypes = REALS

    def declines(self, call: Call) -> str | None:
        exact = call.attributes.get("activation") in (None, "Relu", "HardSwish")
        return None if exact or call.dtype == "float32" else "has that activation only in float32"

    def configs(self, call: Call, context: Context) -> Iterator[PerfRecord]:
        problem = _product(call).problem
        return iter([PerfRecord()]) if _is_empty(problem) else product_records(context, call.dtype, problem)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        if not isinstance(record, ProductRecord) or not _has_constant_b(call):
            return None
        routine, settings = gemm_routine(context, call.dtype, record)
        return record.implementation, routine.packing(settings)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        b = call.input(1).value
        if b is None or self.packing(call, record, context) is None:
            return None
        b = b.T if call.attributes.get("transB") else b
        routine, settings = gemm_routine(context, call.dtype, record)
        return routine.pack(b.reshape(b.shape[-2:] if b.ndim > 1 else (-1, 1)), settings)

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, output = NativeLaunch(), self.target(context), output_view(call)
        dtype, (problem, terms, activation) = output.spec.dtype, _product(call)
        if not output.spec.size:
            return launch
        if _is_empty(problem):
            add_fill(launch, target, output)
            add_epilogue(launch, target, problem.epilogue, result_of(problem, dtype))
        else:
            add_product(launch, target, problem, dtype, prepared, record)
        if terms:
            formula = Formula(dtype)
            result = formula.operand(output)
            for position, factor in terms:
                term = formula.apply(
                    "Mul", formula.operand(input_view(call, position)), formula.number(factor)
                )
                result = formula.apply("Add", result, term)
            if activation:
                formula.apply(activation, result)
            formula.add_step(launch, target, output)
        return launch


def _is_empty(problem: GemmProblem) -> bool:
    return 0 in (*problem.batch, problem.m, problem.n, problem.k)


def _has_constant_b(call: Call) -> bool:
    b = call.input(1)
    return b.value is not None and prod(b.shape[:-2]) == 1


def _as_matrices(spec: Spec, transposed: bool, vector_axis: int) -> Spec:
    if spec.ndim == 1:
        spec = Spec((*spec.shape, 1), spec.dtype, (*spec.strides, 1))
        transposed = vector_axis == 1
    return Spec(spec.shape[::-1], spec.dtype, spec.strides[::-1]) if transposed else spec


def _product(call: Call) -> Product:
    attributes, output = call.attributes, call.outputs[0]
    a_spec = _as_matrices(call.input(0), attributes.get("transA", False), vector_axis=1)
    b_spec = _as_matrices(call.input(1), attributes.get("transB", False), vector_axis=0)
    batch, (m, k), n = broadcast(a_spec.shape[:-2], b_spec.shape[:-2]), a_spec.shape[-2:], b_spec.shape[-1]
    a, b = matrices(View(Address.input(0), a_spec), batch), matrices(View(Address.input(1), b_spec), batch)
    if batch and not any(b.batch_strides):  # one B for the whole batch: make one tall product if A allows
        rows = merged_axes((*batch, m), [(*a.batch_strides, a.row_stride)]) or [(1, 1)]
        if len(rows) == 1:
            batch, (m, row_stride) = (), rows[0]
            a, b = Matrices(a.address, row_stride, a.column_stride), b._replace(batch_strides=())

    bias = residual = None
    terms, factor = [], attributes.get("beta", 1.0)
    for position, spec in enumerate(call.inputs[2:], 2):
        if spec is None or factor == 0:
            continue
        plain = factor == 1 and not spec.strided
        if plain and bias is None and spec.size == n and (n == 1 or spec.shape[-1] == n):
            bias = Address.input(position)
        elif plain and residual is None and spec.size == output.size:
            residual = Address.input(position)
        else:
            terms.append((position, factor))
    activation = attributes.get("activation")
    epilogue = Epilogue(attributes.get("alpha", 1.0), bias, residual, None if terms else activation)
    problem = GemmProblem(batch, m, n, k, a, b, Address.output(), _has_constant_b(call), epilogue)
    return Product(problem, tuple(terms), activation)
