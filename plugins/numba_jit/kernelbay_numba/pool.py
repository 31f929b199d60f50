"""The thread pool, one per process, as the "replay" delegate. Its native half is `routines/pool.py`."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelbay import Array, Context
from kernelbay.native import Replay, Tape, aligned_empty
from kernelbay_numba.code.cache import address_of

# The pool's state is an array of words. What different threads write lies two cache lines apart.
APART = 16
# Set once. Python's own thread functions work without the GIL, on every platform.
PYTHON_API = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromSsize_t", "PyThread_start_new_thread"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock"),
)
RELEASE_GIL, TAKE_GIL, MAKE_INT, START_THREAD, MAKE_LOCK, WAIT, WAKE, WORKER = range(8)
OWNER, STARTED = APART, APART + 1
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_SIZE = range(2 * APART, 2 * APART + 4)
DONE, STATUS = 3 * APART, 3 * APART + 1
# Then for each thread:
SLOTS = 4 * APART
QUEUE, ASLEEP, LOCK, NUMBER = range(4)
MAX_THREADS = 512
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        *(("name", ctypes.c_char_p), ("function", ctypes.c_void_p)),
        *(("flags", ctypes.c_int), ("doc", ctypes.c_char_p)),
    )


class _Program(np.ndarray[Any, Any]):
    """The pool's address and a tape's words. It keeps the tape, and so the packed weights, alive."""

    tape: Tape


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_state = aligned_empty((SLOTS + MAX_THREADS * APART,), np.dtype(np.int64))
_state[:] = 0
_state[:WORKER] = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in PYTHON_API]
_STATE_ADDRESS: Array = np.array([_state.ctypes.data], np.int64)


def _forget_workers() -> None:
    """A forked child has none of the threads. Its first parallel step starts new ones."""
    _state[OWNER:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@cache
def _method(cache_dir: Path) -> int:
    from kernelbay_numba.code.linker import immortal

    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    immortal(_state)[WORKER] = address_of(cache_dir, "pool.worker", is_x86)
    # A NumPy array's data pointer is the first field after the object header.
    entry = address_of(cache_dir, "pool.replay", is_x86, object.__basicsize__ // 8)
    return ctypes.addressof(immortal(_MethodDef(b"replay", entry, _METH_FASTCALL, None)))


def replay_on_pool(context: Context, tape: Tape) -> Replay:
    """The tape as a built-in function, which costs a tenth of a call through ctypes."""
    program = np.concatenate([_STATE_ADDRESS, tape.words()]).view(_Program)
    program.tape = tape
    replay: Replay = _new_function(_method(context.cache_dir), program, None)
    return replay
