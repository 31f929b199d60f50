"""A matrix product on whichever "gemm" delegate a record names, which may be another backend's."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from kernelbay import Array, Context, KernelError, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, GemmProblem, GemmRoutine, NativeLaunch
from kernelbay.ops import DType, dtype_name
from kernelbay_numba.steps.copy import add_copy, contiguous_copy
from kernelbay_numba.steps.epilogue import RowStrides, add_epilogue
from kernelbay_numba.steps.gemm import Gemm, GemmRecord, result_of
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.views import View, temporary
from kernelbay_numba.target import Target


@dataclass(frozen=True)
class ProductRecord(PerfRecord):
    implementation: str
    """The name of the gemm delegate."""
    settings: PerfRecord
    """That delegate's own record."""


def product_records(context: Context, dtype: str, problem: GemmProblem) -> Iterator[ProductRecord]:
    """A record for each setting of each delegate that takes the problem, best delegate first."""
    tag = "vector" if problem.m == 1 or problem.n == 1 else "general"
    for delegate in context.delegates.matching("gemm", dtype, tag):
        routine: GemmRoutine = delegate.factory(context, dtype)
        offered = _as_offered(routine, problem)
        if not routine.declines(offered):
            for settings in routine.configs(offered):
                yield ProductRecord(delegate.implementation, settings)


def product_packing(context: Context, dtype: str, record: PerfRecord) -> Hashable:
    """What a kernel's `packing` gives for a constant B."""
    assert isinstance(record, ProductRecord)
    return record.implementation, _routine_of(context, dtype, record).packing(record.settings)


def pack_for_product(context: Context, dtype: str, b: Array, record: PerfRecord) -> object:
    """A constant b[k, n], in the delegate's own form."""
    assert isinstance(record, ProductRecord)
    return _routine_of(context, dtype, record).pack(b, record.settings)


def add_product(
    launch: NativeLaunch,
    target: Target,
    problem: GemmProblem,
    dtype: DType,
    packed: object,
    record: PerfRecord,
) -> None:
    assert isinstance(record, ProductRecord)
    routine = _routine_of(target.context, dtype_name(dtype), record)
    routine.add_steps(launch, _as_offered(routine, problem), packed, record.settings)
    if not routine.has_epilogue:
        add_epilogue(launch, target, problem.epilogue, result_of(problem, dtype))


def add_product_with_gaps(
    launch: NativeLaunch,
    target: Target,
    problem: GemmProblem,
    dtype: DType,
    packed: object,
    record: PerfRecord,
    strides: RowStrides,
) -> None:
    """As `add_product`, for a single C whose rows, or whose residual's, lie further apart than they need."""
    assert isinstance(record, ProductRecord)
    routine = _routine_of(target.context, dtype_name(dtype), record)
    if isinstance(routine, Gemm) and isinstance(packed, Panels):
        assert isinstance(record.settings, GemmRecord)
        routine.add_blocked(launch, problem, packed, record.settings, strides)
        return

    # The delegates' contract knows no gaps, so any other product works on dense copies.
    shape = (problem.m, problem.n)

    def with_gaps(address: Address, stride: int) -> View:
        return View(address, Spec(shape, dtype, (stride, 1)))

    epilogue = problem.epilogue
    if epilogue.residual is not None:
        residual = contiguous_copy(launch, target, with_gaps(epilogue.residual, strides.residual))
        epilogue = epilogue._replace(residual=residual.run_time_address)
    result = temporary(launch, Spec(shape, dtype))
    dense = problem._replace(c=result.run_time_address, epilogue=epilogue)
    add_product(launch, target, dense, dtype, packed, record)
    add_copy(launch, target, result, with_gaps(problem.c, strides.result))


def _as_offered(routine: GemmRoutine, problem: GemmProblem) -> GemmProblem:
    return problem if routine.has_epilogue else problem._replace(epilogue=Epilogue())


def _routine_of(context: Context, dtype: str, record: ProductRecord) -> GemmRoutine:
    # A delegate for general products takes vectors too, so this tag finds all of them.
    for delegate in context.delegates.matching("gemm", dtype, "vector"):
        if delegate.implementation == record.implementation:
            routine: GemmRoutine = delegate.factory(context, dtype)
            return routine
    raise KernelError(f"no gemm delegate is named {record.implementation!r}")
