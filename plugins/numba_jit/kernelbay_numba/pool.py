"""The thread pool, one to a process, as the "replay" delegate. Its native half is `routines/pool.py`."""

import ctypes
import inspect
import os
import signal
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelbay import Array, Context
from kernelbay.native import Replay, Tape, aligned_empty, allowed_cores
from kernelbay_numba.builtin import DATA_WORD, METH_FASTCALL, bound_function, method_for, python_api
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.code.lifetime import immortal
from kernelbay_numba.levels import Level, level_named

# The pool's state is one array of words, and the names below are positions in it. What different threads
# write lies this many words apart, which is two cache lines.
APART = 16

# First come the addresses of functions, which are set once. Python's own thread functions are used because
# they work without the GIL, on every platform.
RELEASE_GIL = 0
TAKE_GIL = 1
MAKE_INT = 2
INTERRUPTED = 3
CALL = 4
DROP = 5
START_THREAD = 6
MAKE_LOCK = 7
WAIT = 8
WAKE = 9
YIELD = 10
WORKER = 11
_PYTHON_API = {
    RELEASE_GIL: "PyEval_SaveThread",
    TAKE_GIL: "PyEval_RestoreThread",
    MAKE_INT: "PyLong_FromSsize_t",
    INTERRUPTED: "PyOS_InterruptOccurred",
    CALL: "PyObject_CallNoArgs",
    DROP: "Py_DecRef",
    START_THREAD: "PyThread_start_new_thread",
    MAKE_LOCK: "PyThread_allocate_lock",
    WAIT: "PyThread_acquire_lock_timed",
    WAKE: "PyThread_release_lock",
}

# Then come whether a caller has the workers, how many callers are replaying, and how many threads there are.
OWNER, CALLERS, THREADS = range(APART, APART + 3)
# Then the step that is being shared, and the number of its tasks that workers have done.
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_SIZE, STATUS = range(2 * APART, 2 * APART + 5)
DONE = 3 * APART
# Then a slot for each thread, which has these four words.
SLOTS = 4 * APART
QUEUE, ASLEEP, LOCK, NUMBER = range(4)
MAX_THREADS = 512

# A bound tape is another array of words: these three, and from TAPE on, the tape's own.
STATE, CORES, ON_INTERRUPT, TAPE = range(4)


class _BoundTape(np.ndarray[Any, np.dtype[np.int64]]):
    """The words that a replay reads. Its attributes keep alive what they point to, such as packed weights."""

    tape: Tape
    on_interrupt: Callable[[], None]


def _initial_state() -> Array:
    state = aligned_empty((SLOTS + MAX_THREADS * APART,), np.dtype(np.int64))
    state[:] = 0
    for position, name in _PYTHON_API.items():
        state[position] = python_api(name)
    yield_core = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    state[YIELD] = ctypes.cast(yield_core, ctypes.c_void_p).value
    return immortal(state)


_state = _initial_state()
_STATE_ADDRESS = _state.ctypes.data


def _forget_workers() -> None:
    """A forked child has none of the threads. Its first parallel step starts new ones."""
    _state[OWNER:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def pool_routines(cache_dir: Path, level: Level | None) -> tuple[int, int]:
    """The addresses of the workers' loop and of the replay."""
    worker = address_of(cache_dir, "pool.worker", level=level)
    return worker, address_of(cache_dir, "pool.replay", DATA_WORD, level=level)


@cache
def _replay_method(cache_dir: Path, level: Level | None) -> int:
    """The address of a PyMethodDef for the native replay."""
    _state[WORKER], entry = pool_routines(cache_dir, level)
    return method_for("replay", entry, METH_FASTCALL)


def _handle_interrupt(context: Context, tape: Tape) -> None:
    """Run the handler of Ctrl-C in the middle of a replay, which goes on unless the handler raises."""
    size = tape.memory_size
    context.workspace.used += size  # The handler may run operators of its own.
    try:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler):
            handler(signal.SIGINT, inspect.currentframe())
    finally:
        context.workspace.used -= size


def replay_on_pool(context: Context, tape: Tape) -> Replay:
    """The tape as a built-in function."""
    on_interrupt = partial(_handle_interrupt, context, tape)
    header = np.empty(TAPE, np.int64)
    header[STATE] = _STATE_ADDRESS
    header[CORES] = allowed_cores()
    header[ON_INTERRUPT] = id(on_interrupt)
    bound = np.concatenate([header, tape.words()]).view(_BoundTape)
    bound.tape = tape
    bound.on_interrupt = on_interrupt
    method = _replay_method(context.cache_dir, level_named(context.level))
    replay: Replay = bound_function(method, bound)
    return replay


def patchable_replay_on_pool(context: Context, tape: Tape) -> tuple[Replay, Array]:
    """The replay, and the tape's words as it reads them. They may be changed between replays."""
    replay: Any = replay_on_pool(context, tape)
    return replay, replay.__self__.view(np.ndarray)[TAPE:]
