"""A matrix product on whichever "gemm" delegate a record names, which may be another backend's."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from kernelbay import Array, Context, KernelError, PerfRecord
from kernelbay.native import Epilogue, GemmProblem, GemmRoutine, NativeLaunch
from kernelbay.ops import DType, dtype_name
from kernelbay_numba.steps.epilogue import add_epilogue
from kernelbay_numba.steps.gemm import result_of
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


def _as_offered(routine: GemmRoutine, problem: GemmProblem) -> GemmProblem:
    return problem if routine.has_epilogue else problem._replace(epilogue=Epilogue())


def _routine_of(context: Context, dtype: str, record: ProductRecord) -> GemmRoutine:
    # A delegate for general products takes vectors too, so this tag finds all of them.
    for delegate in context.delegates.matching("gemm", dtype, "vector"):
        if delegate.implementation == record.implementation:
            routine: GemmRoutine = delegate.factory(context, dtype)
            return routine
    raise KernelError(f"no gemm delegate is named {record.implementation!r}")
