"""The thread pool's native half: replaying a tape, and the workers that share its steps.

Each thread has a queue of tasks in one word. It takes its own from the front, so the same thread meets the
same data step after step, and then takes others' from the back, so a descheduled worker delays nobody.
"""

from typing import Any

from numba import types

from kernelbay.native import Header
from kernelbay_numba import pool
from kernelbay_numba.pool import APART, ASLEEP, DONE, LOCK, QUEUE, SLOTS, STATUS, WAIT
from kernelbay_numba.simd.atomics import acquire, fetch_add, release, swap_if
from kernelbay_numba.simd.bridge import address_of, call, caster, reader, routine, subroutine
from kernelbay_numba.simd.control import IEEE_MODE, MOMENT, pause, swap_float_mode, ticks
from kernelbay_numba.simd.types import WORDS

# A queue's word holds the step's thread count, the next task and the end.
_BITS = 26
_MASK = (1 << _BITS) - 1
_HEADER_SIZE = len(Header._fields)
_SPINS = 20_000  # about half a millisecond: longer than the gaps in a model, too short to show when idle
_TURN = MOMENT // 2000  # about 50 µs
_FOREVER, _NAP = -1, 20  # microseconds
_NO_TASK = -1

words_at = caster("int64")
read_header = reader(Header, "int64")


@subroutine
def _take(state: Any, me: int, threads: int) -> int:
    """A task of the current step. The step cannot end, or its description change, until that is done."""
    for turn in range(threads):
        queue = state + (SLOTS + QUEUE + APART * ((me + turn) % threads))
        while True:
            word: int = acquire(queue)
            front, end = word >> _BITS & _MASK, word & _MASK
            # The step may have changed since the caller looked, to one with no scratch for this thread.
            if front >= end or me >= word >> 2 * _BITS:
                break
            if swap_if(queue, word, word - 1 if turn else word + (1 << _BITS)):
                return end - 1 if turn else front
    return _NO_TASK


@subroutine
def _help(state: Any, me: int, threads: int) -> None:
    done = 0
    while True:
        task = _take(state, me, threads)
        if task == _NO_TASK:
            break
        scratch = state[pool.SCRATCH] + me * state[pool.SCRATCH_SIZE]
        if not acquire(state + STATUS):
            status = call(state[pool.FUNCTION], state[pool.ARGUMENTS], task, scratch)
            if status:
                release(state + STATUS, status)
        done += 1
    if done:
        fetch_add(state + DONE, done)


def worker() -> Any:
    @routine(WORDS)
    def work_forever(slot: Any) -> int:
        swap_float_mode(IEEE_MODE)
        me = slot[pool.NUMBER]
        state = slot + -(SLOTS + APART * me)
        idle, last_offer = 0, ticks()
        while me:
            word = acquire(slot + QUEUE)
            if word >> _BITS & _MASK < word & _MASK:
                _help(state, me, word >> 2 * _BITS)
                idle = 0
            elif ticks() - last_offer > _TURN:
                # Whoever else wants this core gets it now, and not in the middle of a task.
                call(state[pool.YIELD])
                last_offer = ticks()
            elif idle < _SPINS:
                pause()
                idle += 1
            else:
                # A step published just now is missed, which is harmless: its caller does the tasks.
                release(slot + ASLEEP, 1)
                call(state[WAIT], slot[LOCK], _FOREVER, 0)
                idle = 0
        return 0

    return work_forever


@subroutine
def _recruit(state: Any, wanted: int) -> int:
    """How many threads there are, up to `wanted`. Thread 0 is whichever caller has the pool."""
    while state[pool.THREADS] < wanted:
        number = state[pool.THREADS]
        slot = state + (SLOTS + APART * number)
        slot[pool.NUMBER], slot[LOCK] = number, call(state[pool.MAKE_LOCK])
        if not slot[LOCK]:
            return max(number, 1)
        call(state[WAIT], slot[LOCK], _FOREVER, 0)
        if number:  # if the system has no thread to give, the others take this one's tasks
            call(state[pool.START_THREAD], state[pool.WORKER], slot)
        state[pool.THREADS] += 1
    return wanted


@subroutine
def _publish(state: Any, tasks: int, threads: int) -> None:
    state[DONE] = state[STATUS] = 0
    for thread in range(threads - 1, -1, -1):
        slot = state + (SLOTS + APART * thread)
        front, end = tasks * thread // threads, tasks * (thread + 1) // threads
        release(slot + QUEUE, threads << 2 * _BITS | front << _BITS | end)
        if acquire(slot + ASLEEP) and swap_if(slot + ASLEEP, 1, 0):
            call(state[pool.WAKE], slot[LOCK])


@subroutine
def _await_workers(state: Any, tasks: int) -> None:
    """A worker that is long in coming may have lost its core, and can have this one while we sleep."""
    spins = 0
    while acquire(state + DONE) < tasks:
        spins += 1
        if spins < _SPINS // 2 or not state[SLOTS + LOCK]:
            pause()
        else:
            call(state[WAIT], state[SLOTS + LOCK], _NAP, 0)


@subroutine
def _interrupt_raised(state: Any, python_thread: int, on_interrupt: int) -> bool:
    """Handle a pending Ctrl-C. An exception stays set in the Python thread."""
    raised = False
    call(state[pool.TAKE_GIL], python_thread)
    if call(state[pool.INTERRUPTED]) & 1:
        result = call(state[pool.CALL], on_interrupt)
        call(state[pool.DROP], result)
        raised = not result
    call(state[pool.RELEASE_GIL])
    return raised


def replay(data_word: int) -> Any:
    """A METH_FASTCALL function. Its `self` and arguments are NumPy arrays; see `kernelbay.native.Tape`."""

    @routine(WORDS, WORDS, types.int64)
    def replay_tape(program: Any, buffers: Any, _count: int) -> int:
        words = words_at(program[data_word])
        state, header = words_at(words[pool.STATE]), read_header(words + pool.TAPE)
        memory = words_at(buffers[0])[data_word]
        arguments, scratch = words_at(memory + header.arguments_at), memory + header.scratch_at
        python_thread = call(state[pool.RELEASE_GIL])
        callers_mode, last_look = swap_float_mode(IEEE_MODE), ticks()
        fetch_add(state + pool.CALLERS, 1)
        record, failed, raised = words + (pool.TAPE + _HEADER_SIZE), 0, False
        for number in range(1, header.steps + 1):
            function, tasks, count, patches = record[0], record[1], record[2], record[3]
            for position in range(count):
                arguments[position] = record[4 + position]
            record = record + (4 + count)
            for _ in range(patches):
                arguments[record[0]] += words_at(buffers[record[1]])[data_word]
                record = record + 2

            # Only cores that no other caller needs are worth a worker. Any count gives the same results.
            threads = min(header.threads, tasks, words[pool.CORES] + 1 - acquire(state + pool.CALLERS))
            shared = threads > 1 and swap_if(state + pool.OWNER, 0, 1)
            if shared:
                threads = _recruit(state, threads)
                state[pool.FUNCTION], state[pool.ARGUMENTS] = function, address_of(arguments)
                state[pool.SCRATCH], state[pool.SCRATCH_SIZE] = scratch, header.scratch_size
                _publish(state, tasks, threads)
            done = status = 0
            for _ in range(tasks):
                task = _take(state, 0, threads) if shared else done
                if task == _NO_TASK:
                    break
                done += 1
                if status:
                    continue
                status = call(function, arguments, task, scratch)
                if ticks() - last_look > MOMENT:
                    swap_float_mode(callers_mode)
                    raised = _interrupt_raised(state, python_thread, words[pool.ON_INTERRUPT])
                    callers_mode, last_look = swap_float_mode(IEEE_MODE), ticks()
                    status = status or int(raised)
                if status and shared:
                    release(state + STATUS, status)
            if shared:
                _await_workers(state, tasks - done)
                status = state[STATUS]
                release(state + pool.OWNER, 0)
            if status:
                words_at(memory + header.status_at)[0] = status
                failed = number
                break
        fetch_add(state + pool.CALLERS, -1)
        swap_float_mode(callers_mode)
        call(state[pool.TAKE_GIL], python_thread)
        return 0 if raised else call(state[pool.MAKE_INT], failed)

    return replay_tape
