"""The processor's own controls, on x86-64 and AArch64: waiting, its clock and the floating-point mode."""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.bridge import NumbaRef, Routine, StepBody, inline, step, subroutine
from kernelbay_numba.simd.types import I8, I32, I64
from kernelbay_numba.simd.values import Value, builder, call_llvm

_IS_X86 = processor().triple.startswith("x86")

MOMENT = 2**28 if _IS_X86 else 2**23
"""The ticks in about a tenth of a second. ARM's counters run at anything from 24 MHz to 1 GHz."""
IEEE_MODE = 0x1F80 if _IS_X86 else 0
"""This mode rounds to nearest, keeps subnormal numbers and traps nothing."""
_FLUSH_TO_ZERO = 0x8000
_DENORMALS_ARE_ZERO = 0x40
FLUSHING_MODE = IEEE_MODE | _FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO
"""On x86, subnormal operands and results count as zero."""
SUBNORMALS_ARE_SLOW = _IS_X86 and not processor().name.startswith("znver")
"""Intel's cores hand such a multiplication to microcode, which takes over a hundred cycles."""


@inline
def pause() -> None:
    """Tell the processor that this thread is spinning."""
    if _IS_X86:
        call_llvm("llvm.x86.sse2.pause", ir.VoidType())
    else:
        call_llvm("llvm.aarch64.isb", ir.VoidType(), I32(15))  # `yield` takes no time on most cores.


@inline
def ticks() -> Value:
    return Value(call_llvm("llvm.readcyclecounter", I64), types.int64)


@inline
def swap_float_mode(mode: Value) -> Value:
    """Set this thread's mode, and give the one that it had."""
    if not _IS_X86:
        previous = call_llvm("llvm.aarch64.get.fpcr", I64)
        call_llvm("llvm.aarch64.set.fpcr", ir.VoidType(), mode.ir)
        return Value(previous, types.int64)
    slot = cgutils.alloca_once(builder(), I32)
    address = builder().bitcast(slot, I8.as_pointer())
    call_llvm("llvm.x86.sse.stmxcsr", ir.VoidType(), address)
    previous = builder().load(slot)
    builder().store(mode.to("int32").ir, slot)
    call_llvm("llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
    return Value(previous, types.uint32).to("int64")


def product_step(function: StepBody) -> Routine:
    """As `step`, for sums of products. Where subnormal numbers would stall it, they count as zero."""
    if not SUBNORMALS_ARE_SLOW:
        return step(function)
    body = subroutine(function)

    @step
    def flushing(words: NumbaRef, task: int, scratch: NumbaRef) -> int:
        mode = swap_float_mode(FLUSHING_MODE)
        status = body(words, task, scratch)
        swap_float_mode(mode)
        return status

    return flushing
