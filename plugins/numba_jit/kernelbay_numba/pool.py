"""The thread pool, one per process, as the "replay" delegate. Its native half is `routines/pool.py`."""

import ctypes
import inspect
import os
import signal
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelbay import Context
from kernelbay.native import Replay, Tape, aligned_empty, allowed_cores
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.code.lifetime import immortal

# The pool's state is an array of words. What different threads write lies two cache lines apart.
APART = 16
# Set once. Python's own thread functions work without the GIL, on every platform.
PYTHON_API = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromSsize_t"),
    *("PyOS_InterruptOccurred", "PyObject_CallNoArgs", "Py_DecRef", "PyThread_start_new_thread"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock_timed", "PyThread_release_lock"),
)
RELEASE_GIL, TAKE_GIL, MAKE_INT, INTERRUPTED, CALL, DROP, START_THREAD, MAKE_LOCK, WAIT, WAKE = range(10)
YIELD, WORKER = len(PYTHON_API), len(PYTHON_API) + 1
OWNER, CALLERS, THREADS = range(APART, APART + 3)
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_SIZE, STATUS = range(2 * APART, 2 * APART + 5)
DONE = 3 * APART
# Then for each thread:
SLOTS = 4 * APART
QUEUE, ASLEEP, LOCK, NUMBER = range(4)
MAX_THREADS = 512
# A program is these words, and then a tape's.
STATE, CORES, ON_INTERRUPT, TAPE = range(4)
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        *(("name", ctypes.c_char_p), ("function", ctypes.c_void_p)),
        *(("flags", ctypes.c_int), ("doc", ctypes.c_char_p)),
    )


class _Program(np.ndarray[Any, Any]):
    """It keeps alive what its words point to, such as the tape's packed weights."""

    tape: Tape
    on_interrupt: Callable[[], None]


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_state = aligned_empty((SLOTS + MAX_THREADS * APART,), np.dtype(np.int64))
_state[:] = 0
_yield = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
_functions = [*(ctypes.pythonapi[name] for name in PYTHON_API), _yield]
_state[:WORKER] = [ctypes.cast(function, ctypes.c_void_p).value for function in _functions]
_STATE_ADDRESS = _state.ctypes.data


def _forget_workers() -> None:
    """A forked child has none of the threads. Its first parallel step starts new ones."""
    _state[OWNER:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@cache
def _method(cache_dir: Path) -> int:
    immortal(_state)[WORKER] = address_of(cache_dir, "pool.worker")
    # A NumPy array's data pointer is the first field after the object header.
    entry = address_of(cache_dir, "pool.replay", object.__basicsize__ // 8)
    return ctypes.addressof(immortal(_MethodDef(b"replay", entry, _METH_FASTCALL, None)))


def _handle_interrupt(context: Context, tape: Tape) -> None:
    """Run the handler of Ctrl-C in the middle of a replay, which goes on unless the handler raises."""
    size = tape.memory_size
    context.workspace.used += size  # the handler may run operators of its own
    try:
        if callable(handler := signal.getsignal(signal.SIGINT)):
            handler(signal.SIGINT, inspect.currentframe())
    finally:
        context.workspace.used -= size


def replay_on_pool(context: Context, tape: Tape) -> Replay:
    """The tape as a built-in function, which costs a tenth of a call through ctypes."""
    on_interrupt = partial(_handle_interrupt, context, tape)
    words = np.array([_STATE_ADDRESS, allowed_cores(), id(on_interrupt)], np.int64)
    program = np.concatenate([words, tape.words()]).view(_Program)
    program.tape, program.on_interrupt = tape, on_interrupt
    replay: Replay = _new_function(_method(context.cache_dir), program, None)
    return replay
