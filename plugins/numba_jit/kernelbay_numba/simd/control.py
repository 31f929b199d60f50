"""The processor's own controls, on x86-64 and AArch64: waiting, its clock and the floating-point mode."""

from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.code.linker import ENTRY, FLUSHING_ENTRY
from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.bridge import STEP_PARAMETERS, Routine, StepBody, emitted_module, inline, step
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import I8, I32, I64
from kernelbay_numba.simd.values import Value, builder, call_llvm, constant

# These are bits of x86's MXCSR register.
_TRAPS_MASKED = 0x1F80
_FLUSH_TO_ZERO = 0x8000
_DENORMALS_ARE_ZERO = 0x40


def moment() -> int:
    """The ticks in about a tenth of a second. ARM's counters run at anything from 24 MHz to 1 GHz."""
    return 2**28 if processor().is_x86 else 2**23


def ieee_mode() -> Value:
    """The mode that rounds to nearest, keeps subnormal numbers and traps nothing."""
    return constant(_TRAPS_MASKED if processor().is_x86 else 0)


@inline
def pause() -> None:
    """Tell the processor that this thread is spinning."""
    if processor().is_x86:
        call_llvm("llvm.x86.sse2.pause", ir.VoidType())
    else:
        call_llvm("llvm.aarch64.isb", ir.VoidType(), I32(15))  # `yield` takes no time on most cores.


@inline
def ticks() -> Value:
    return Value(call_llvm("llvm.readcyclecounter", I64), types.int64)


@inline
def swap_float_mode(mode: Value) -> Value:
    """Set this thread's mode, and give the one that it had."""
    if not processor().is_x86:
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
    """As `step`, for sums of products. Where subnormal numbers would stall it, they count as zero.

    That depends on the processor's maker and not on its level, so the code has an entry for each case.
    """
    plain = step(function)
    if not processor().is_x86:
        return plain
    return Routine(*plain.parts, partial(emitted_module, FLUSHING_ENTRY, _call_flushing, STEP_PARAMETERS))


def _call_flushing(words: Ref, task: Value, scratch: Ref) -> Value:
    entry = ir.Function(builder().module, builder().function.ftype, ENTRY)
    mode = swap_float_mode(constant(_TRAPS_MASKED | _FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO))
    status = builder().call(entry, [words.ir, task.ir, scratch.ir], attrs=["noinline"])
    swap_float_mode(mode)
    return Value(status, types.int64)
