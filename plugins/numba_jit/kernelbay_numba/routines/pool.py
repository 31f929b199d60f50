"""The thread pool's native half: replaying a tape, and the workers that share its steps.

Each thread has a queue of tasks in one word. It takes its own from the front, so the same thread meets the
same data step after step, and then takes others' from the back, so a descheduled worker delays nobody.
"""

from typing import Any

from numba import types

from kernelbay.native import Header
from kernelbay_numba.pool import (
    APART,
    ARGUMENTS,
    ASLEEP,
    DONE,
    FUNCTION,
    LOCK,
    MAKE_INT,
    MAKE_LOCK,
    NUMBER,
    OWNER,
    QUEUE,
    RELEASE_GIL,
    SCRATCH,
    SCRATCH_SIZE,
    SLOTS,
    START_THREAD,
    STARTED,
    STATUS,
    TAKE_GIL,
    WAIT,
    WAKE,
    WORKER,
)
from kernelbay_numba.simd.atomics import acquire, fetch_add, pause_arm, pause_x86, release, swap_if
from kernelbay_numba.simd.bridge import address_of, call, caster, reader, routine, subroutine
from kernelbay_numba.simd.types import WORDS

# A queue's word holds the step's thread count, the next task and the end.
_BITS = 26
_MASK = (1 << _BITS) - 1
_HEADER_SIZE = len(Header._fields)
_SPINS = 20_000  # about half a millisecond: longer than the gaps in a model, too short to show when idle

words_at = caster("int64")
read_header = reader(Header, "int64")


@subroutine
def _work(state: Any, me: int, threads: int) -> None:
    done = 0
    for turn in range(threads):
        queue = state + (SLOTS + QUEUE + APART * ((me + turn) % threads))
        while True:
            word = acquire(queue)
            front, end = word >> _BITS & _MASK, word & _MASK
            # The step may have changed since the caller looked, to one with no scratch for this thread.
            if front >= end or me >= word >> 2 * _BITS:
                break
            if swap_if(queue, word, word - 1 if turn else word + (1 << _BITS)):
                # The step cannot end while this task is unfinished, so its description holds still.
                scratch = state[SCRATCH] + me * state[SCRATCH_SIZE]
                status = call(state[FUNCTION], state[ARGUMENTS], end - 1 if turn else front, scratch)
                if status:
                    release(state + STATUS, status)
                done += 1
    if done:
        fetch_add(state + DONE, done)


def worker(is_x86: bool) -> Any:
    pause = pause_x86 if is_x86 else pause_arm

    @routine(WORDS)
    def work_forever(slot: Any) -> int:
        me = slot[NUMBER]
        state = slot + -(SLOTS + APART * me)
        idle = 0
        while me:
            word = acquire(slot + QUEUE)
            if word >> _BITS & _MASK < word & _MASK:
                _work(state, me, word >> 2 * _BITS)
                idle = 0
            elif idle < _SPINS:
                pause()
                idle += 1
            else:
                # A step published just now is missed, which is harmless: its caller does the tasks.
                release(slot + ASLEEP, 1)
                call(state[WAIT], slot[LOCK], 1)
                idle = 0
        return 0

    return work_forever


@subroutine
def _publish(state: Any, tasks: int, threads: int) -> None:
    while state[STARTED] < threads - 1:
        state[STARTED] += 1
        slot = state + (SLOTS + APART * state[STARTED])
        slot[NUMBER] = state[STARTED]
        slot[LOCK] = call(state[MAKE_LOCK])
        if slot[LOCK]:  # if the system has no thread to give, the others take this one's tasks
            call(state[WAIT], slot[LOCK], 1)
            call(state[START_THREAD], state[WORKER], slot)
    for thread in range(threads - 1, -1, -1):
        slot = state + (SLOTS + APART * thread)
        front, end = tasks * thread // threads, tasks * (thread + 1) // threads
        release(slot + QUEUE, threads << 2 * _BITS | front << _BITS | end)
        if acquire(slot + ASLEEP) and swap_if(slot + ASLEEP, 1, 0):
            call(state[WAKE], slot[LOCK])


def replay(is_x86: bool, data_word: int) -> Any:
    """A METH_FASTCALL function. Its `self` and arguments are NumPy arrays; see `kernelbay.native.Tape`."""
    pause = pause_x86 if is_x86 else pause_arm

    @routine(WORDS, WORDS, types.int64)
    def replay_tape(program: Any, buffers: Any, _count: int) -> int:
        words = words_at(program[data_word])
        state, header = words_at(words[0]), read_header(words + 1)
        memory = words_at(buffers[0])[data_word]
        arguments, scratch = words_at(memory + header.arguments_at), memory + header.scratch_at
        python_thread = call(state[RELEASE_GIL])
        record, failed = words + (1 + _HEADER_SIZE), 0
        for number in range(1, header.steps + 1):
            function, tasks, count, patches = record[0], record[1], record[2], record[3]
            for position in range(count):
                arguments[position] = record[4 + position]
            record = record + (4 + count)
            for _ in range(patches):
                arguments[record[0]] += words_at(buffers[record[1]])[data_word]
                record = record + 2

            status, threads = 0, min(header.threads, tasks)
            # While another caller has the pool, this one works alone: same tasks, same results.
            if threads > 1 and swap_if(state + OWNER, 0, 1):
                state[FUNCTION], state[ARGUMENTS] = function, address_of(arguments)
                state[SCRATCH], state[SCRATCH_SIZE] = scratch, header.scratch_size
                state[DONE] = state[STATUS] = 0
                _publish(state, tasks, threads)
                _work(state, 0, threads)
                while acquire(state + DONE) < tasks:
                    pause()
                status = state[STATUS]
                release(state + OWNER, 0)
            else:
                for task in range(tasks):
                    status = status or call(function, arguments, task, scratch)
            if status:
                words_at(memory + header.status_at)[0] = status
                failed = number
                break
        call(state[TAKE_GIL], python_thread)
        return call(state[MAKE_INT], failed)

    return replay_tape
