"""The thread pool's native half: replaying a tape, and the workers that share its steps.

Each thread has a queue of tasks in one word. It takes its own from the front, so the same thread meets the
same data step after step, and then takes others' from the back, so a descheduled worker delays nobody.
`pool.py` names the words of the shared state.
"""

from numba import types

from kernelbay.native import Header
from kernelbay_numba import pool
from kernelbay_numba.pool import APART, ASLEEP, DONE, LOCK, QUEUE, SLOTS, STATUS, WAIT
from kernelbay_numba.simd.atomics import acquire, fetch_add, release, swap_if
from kernelbay_numba.simd.bridge import (
    NumbaRef,
    Routine,
    address_of,
    call,
    caster,
    reader,
    routine,
    subroutine,
)
from kernelbay_numba.simd.control import IEEE_MODE, MOMENT, pause, swap_float_mode, ticks
from kernelbay_numba.simd.types import WORDS

# From the top, a queue's word holds the step's thread count, the queue's next task, and its end.
_FRONT_SHIFT = 26
_THREADS_SHIFT = 2 * _FRONT_SHIFT
_TASK_MASK = (1 << _FRONT_SHIFT) - 1
_NO_TASK = -1

_TAPE_HEADER_WORDS = len(Header._fields)
# A step on a tape starts with its function and its counts of tasks, arguments and patches.
_STEP_HEADER_WORDS = 4

# This is about half a millisecond: longer than the gaps in a model, and too short to show when idle.
_SPINS = 20_000
# This is about 50 µs.
_TICKS_BETWEEN_YIELDS = MOMENT // 2000
# These are waits on a lock, in microseconds.
_FOREVER = -1
_NAP = 20

words_at = caster("int64")
read_header = reader(Header, "int64")


@subroutine
def _take(state: NumbaRef, me: int, threads: int) -> int:
    """A task of the current step. The step cannot end, or its description change, until that is done."""
    for distance in range(threads):
        queue = state + (SLOTS + QUEUE + APART * ((me + distance) % threads))
        is_stealing = distance != 0
        while True:
            word: int = acquire(queue)
            front = (word >> _FRONT_SHIFT) & _TASK_MASK
            end = word & _TASK_MASK
            # The step may have changed since the caller looked, to one with no scratch for this thread.
            if front >= end or me >= word >> _THREADS_SHIFT:
                break
            shortened = word - 1 if is_stealing else word + (1 << _FRONT_SHIFT)
            if swap_if(queue, word, shortened):
                return end - 1 if is_stealing else front
    return _NO_TASK


@subroutine
def _help(state: NumbaRef, me: int, threads: int) -> None:
    """Do tasks until none is left. After a failure they are only counted."""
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


def worker() -> Routine:
    """The function that a worker thread runs. Its argument is the thread's slot."""

    @routine(WORDS)
    def work_forever(slot: NumbaRef) -> int:
        swap_float_mode(IEEE_MODE)
        me = slot[pool.NUMBER]
        state = slot + -(SLOTS + APART * me)
        spins = 0
        last_yield = ticks()
        while me:  # A worker's number is never 0, but numba needs a way to the `return`.
            word = acquire(slot + QUEUE)
            if (word >> _FRONT_SHIFT) & _TASK_MASK < word & _TASK_MASK:
                _help(state, me, word >> _THREADS_SHIFT)
                spins = 0
            elif ticks() - last_yield > _TICKS_BETWEEN_YIELDS:
                # Whoever else wants this core gets it now, and not in the middle of a task.
                call(state[pool.YIELD])
                last_yield = ticks()
            elif spins < _SPINS:
                pause()
                spins += 1
            else:
                # A step published just now is missed, which is harmless: its caller does the tasks.
                release(slot + ASLEEP, 1)
                call(state[WAIT], slot[LOCK], _FOREVER, 0)
                spins = 0
        return 0

    return work_forever


@subroutine
def _recruit(state: NumbaRef, wanted: int) -> int:
    """Start workers, and give the number of threads, up to `wanted`. Thread 0 is the caller."""
    while state[pool.THREADS] < wanted:
        number = state[pool.THREADS]
        slot = state + (SLOTS + APART * number)
        lock = call(state[pool.MAKE_LOCK])
        slot[pool.NUMBER] = number
        slot[LOCK] = lock
        if not lock:
            return max(number, 1)
        # The lock stays taken, so that a thread sleeps by waiting for it.
        call(state[WAIT], lock, _FOREVER, 0)
        if number:  # If the system has no thread to give, the others take this one's tasks.
            call(state[pool.START_THREAD], state[pool.WORKER], slot)
        state[pool.THREADS] += 1
    return wanted


@subroutine
def _publish(state: NumbaRef, tasks: int, threads: int) -> None:
    """Deal a step's tasks out to the queues, and wake the workers that sleep."""
    state[DONE] = 0
    state[STATUS] = 0
    for thread in range(threads - 1, -1, -1):
        slot = state + (SLOTS + APART * thread)
        front = tasks * thread // threads
        end = tasks * (thread + 1) // threads
        release(slot + QUEUE, (threads << _THREADS_SHIFT) | (front << _FRONT_SHIFT) | end)
        if acquire(slot + ASLEEP) and swap_if(slot + ASLEEP, 1, 0):
            call(state[pool.WAKE], slot[LOCK])


@subroutine
def _await_workers(state: NumbaRef, tasks: int) -> None:
    """A worker that is long in coming may have lost its core, and can have this one while we sleep."""
    spins = 0
    while acquire(state + DONE) < tasks:
        spins += 1
        if spins < _SPINS // 2 or not state[SLOTS + LOCK]:
            pause()
        else:
            call(state[WAIT], state[SLOTS + LOCK], _NAP, 0)


@subroutine
def _interrupt_raised(state: NumbaRef, python_thread: int, on_interrupt: int) -> bool:
    """Handle a pending Ctrl-C. An exception stays set in the Python thread."""
    raised = False
    call(state[pool.TAKE_GIL], python_thread)
    if call(state[pool.INTERRUPTED]) & 1:  # It gives a C int, so the upper half of the word means nothing.
        result = call(state[pool.CALL], on_interrupt)
        call(state[pool.DROP], result)
        raised = not result
    call(state[pool.RELEASE_GIL])
    return raised


def replay(data_word: int) -> Routine:
    """A METH_FASTCALL function that replays a `kernelbay.native.Tape`.

    Its `self` and its arguments are NumPy arrays, which have their data's address in the word `data_word`.
    """

    @routine(WORDS, WORDS, types.int64)
    def replay_tape(bound_tape: NumbaRef, buffers: NumbaRef, _count: int) -> int:
        words = words_at(bound_tape[data_word])
        state = words_at(words[pool.STATE])
        header = read_header(words + pool.TAPE)
        memory = words_at(buffers[0])[data_word]
        arguments = words_at(memory + header.arguments_at)
        scratch = memory + header.scratch_at

        python_thread = call(state[pool.RELEASE_GIL])
        callers_mode = swap_float_mode(IEEE_MODE)
        last_look = ticks()
        fetch_add(state + pool.CALLERS, 1)
        cursor = words + (pool.TAPE + _TAPE_HEADER_WORDS)
        failed_step = 0
        raised = False
        for number in range(1, header.steps + 1):
            function = cursor[0]
            tasks = cursor[1]
            argument_count = cursor[2]
            patches = cursor[3]
            for position in range(argument_count):
                arguments[position] = cursor[_STEP_HEADER_WORDS + position]
            cursor = cursor + (_STEP_HEADER_WORDS + argument_count)
            for _ in range(patches):
                arguments[cursor[0]] += words_at(buffers[cursor[1]])[data_word]
                cursor = cursor + 2

            # Only cores that no other caller needs are worth a worker. Any count gives the same results.
            threads = min(header.threads, tasks, words[pool.CORES] + 1 - acquire(state + pool.CALLERS))
            is_shared = threads > 1 and swap_if(state + pool.OWNER, 0, 1)
            if is_shared:
                threads = _recruit(state, threads)
                state[pool.FUNCTION] = function
                state[pool.ARGUMENTS] = address_of(arguments)
                state[pool.SCRATCH] = scratch
                state[pool.SCRATCH_SIZE] = header.scratch_size
                _publish(state, tasks, threads)

            done = 0
            status = 0
            for _ in range(tasks):
                task = _take(state, 0, threads) if is_shared else done
                if task == _NO_TASK:
                    break
                done += 1
                if status:
                    continue
                status = call(function, arguments, task, scratch)
                if ticks() - last_look > MOMENT:
                    swap_float_mode(callers_mode)
                    raised = _interrupt_raised(state, python_thread, words[pool.ON_INTERRUPT])
                    callers_mode = swap_float_mode(IEEE_MODE)
                    last_look = ticks()
                    status = status or int(raised)
                if status and is_shared:
                    release(state + STATUS, status)

            if is_shared:
                _await_workers(state, tasks - done)
                status = state[STATUS]
                release(state + pool.OWNER, 0)
            if status:
                words_at(memory + header.status_at)[0] = status
                failed_step = number
                break

        fetch_add(state + pool.CALLERS, -1)
        swap_float_mode(callers_mode)
        call(state[pool.TAKE_GIL], python_thread)
        return 0 if raised else call(state[pool.MAKE_INT], failed_step)

    return replay_tape
