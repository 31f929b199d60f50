"""The thread pool's native half: replaying a tape, and the workers that share its steps.

Each thread has a queue of tasks in one word. It takes its own from the front, so the same thread meets the
same data step after step, and then takes others' from the back, so a descheduled worker delays nobody.
`pool.py` names the words of the shared state.
"""

from typing import Any

from numba import types

from kernelbay.native import CACHE_LINE, Header
from kernelbay_numba import pool
from kernelbay_numba.pool import APART, ASLEEP, DONE, LOCK, QUEUE, SLOTS, STATUS, WAIT
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    at_least,
    at_most,
    branches,
    endless,
    loop,
    pointer_at,
    prefetch,
    section,
    select,
    when,
)
from kernelbay_numba.simd.atomics import acquire, fetch_add, release, swap_if
from kernelbay_numba.simd.bridge import inline, read_block, routine
from kernelbay_numba.simd.control import ieee_mode, moment, pause, swap_float_mode, ticks
from kernelbay_numba.simd.memory import call_address
from kernelbay_numba.simd.types import WORDS

# From the top, a queue's word holds the step's thread count, the queue's next task, and its end.
_FRONT_SHIFT = 26
_THREADS_SHIFT = 2 * _FRONT_SHIFT
_TASK_MASK = (1 << _FRONT_SHIFT) - 1
_NO_TASK = -1

_TAPE_HEADER_WORDS = len(Header._fields)
# A step on a tape starts with its function and its counts of tasks, arguments and patches.
_STEP_HEADER_WORDS = 4
_USUAL_ARGUMENT_BYTES = 192

# This is about half a millisecond: longer than the gaps in a model, and too short to show when idle.
_SPINS = 20_000
# An idle worker offers its core to others about every 50 µs.
_YIELDS_IN_A_MOMENT = 2000
# These are waits on a lock, in microseconds.
_FOREVER = -1
_NAP = 20


def _words_at(address: Value) -> Ref:
    return pointer_at(address, "int64")


def _slot_of(state: Ref, thread: Numeric) -> Ref:
    return state + (SLOTS + APART * thread)


def _front_and_end(queue_word: Value) -> tuple[Value, Value]:
    return (queue_word >> _FRONT_SHIFT) & _TASK_MASK, queue_word & _TASK_MASK


def _take(state: Ref, me: Numeric, threads: Value) -> Value:
    """A task of the current step. The step cannot end, or its description change, until that is done."""
    task = Variable(_NO_TASK)
    with section() as finish_if:
        for distance in loop(0, threads):
            queue = _slot_of(state, (me + distance) % threads) + QUEUE
            is_stealing = distance != 0
            with endless() as try_next_queue_if:
                word = acquire(queue)
                front, end = _front_and_end(word)
                # The step may have changed since the caller looked, to one with no scratch for this thread.
                try_next_queue_if((front >= end) | (me >= word >> _THREADS_SHIFT))
                shortened = select(is_stealing, word - 1, word + (1 << _FRONT_SHIFT))
                is_taken = swap_if(queue, word, shortened)
                with when(is_taken):
                    task.value = select(is_stealing, end - 1, front)
                finish_if(is_taken)
    return task.value


def _help(state: Ref, me: Value, threads: Value, arguments: Variable[Value]) -> None:
    """Do tasks until none is left. After a failure they are only counted.

    The caller has just written the queue, the step's description and its `arguments`, which tend to lie where
    the last step's did. Asking for all three at once takes one trip between the cores in place of three.
    """
    prefetch(state + pool.FUNCTION, level=1)
    for offset in range(0, _USUAL_ARGUMENT_BYTES, CACHE_LINE):
        prefetch(arguments.value + offset, level=1)
    done = Variable(0)
    with endless() as leave_if:
        task = _take(state, me, threads)
        leave_if(task == _NO_TASK)
        scratch = state[pool.SCRATCH] + me * state[pool.SCRATCH_SIZE]
        with when(acquire(state + STATUS) == 0):
            arguments.value = state[pool.ARGUMENTS]
            status = call_address(state[pool.FUNCTION], arguments.value, task, scratch)
            with when(status != 0):
                release(state + STATUS, status)
        done.value += 1
        # The caller may be waiting for just this, so it is told before other threads' queues are searched.
        front, end = _front_and_end(acquire(_slot_of(state, me) + QUEUE))
        with when(front >= end):
            fetch_add(state + DONE, done.value)
            done.value = 0
    with when(done.value != 0):
        fetch_add(state + DONE, done.value)


def _idle(state: Ref, slot: Ref, spins: Variable[Value], last_yield: Variable[Value]) -> None:
    """Pass a moment in which the worker has no task."""
    with branches(ticks() - last_yield.value > moment() // _YIELDS_IN_A_MOMENT) as (yielding, waiting):
        with yielding:
            # Whoever else wants this core gets it now, and not in the middle of a task.
            call_address(state[pool.YIELD])
            last_yield.value = ticks()
        with waiting, branches(spins.value < _SPINS) as (spinning, sleeping):
            with spinning:
                pause()
                spins.value += 1
            with sleeping:
                # A step published just now is missed, which is harmless: its caller does the tasks.
                release(slot + ASLEEP, 1)
                call_address(state[WAIT], slot[LOCK], _FOREVER, 0)
                spins.value = 0


def worker() -> Routine:
    """The function that a worker thread runs. Its argument is the thread's slot."""

    @inline
    def work_forever(slot: Ref) -> None:
        swap_float_mode(ieee_mode())
        me = slot[pool.NUMBER]
        state = slot + -(SLOTS + APART * me)
        spins = Variable(0)
        last_yield = Variable(ticks())
        last_arguments = Variable(state.address)
        with endless():
            word = acquire(slot + QUEUE)
            front, end = _front_and_end(word)
            with branches(front < end) as (has_tasks, has_none):
                with has_tasks:
                    _help(state, me, word >> _THREADS_SHIFT, last_arguments)
                    spins.value = 0
                with has_none:
                    _idle(state, slot, spins, last_yield)

    return routine(WORDS)(work_forever)


def _recruit(state: Ref, wanted: Value) -> Value:
    """Start workers, and give the number of threads, up to `wanted`. Thread 0 is the caller."""
    with endless() as leave_if:
        number = state[pool.THREADS]
        leave_if(number >= wanted)
        slot = _slot_of(state, number)
        lock = call_address(state[pool.MAKE_LOCK])
        slot[pool.NUMBER] = number
        slot[LOCK] = lock
        leave_if(lock == 0)
        # The lock stays taken, so that a thread sleeps by waiting for it.
        call_address(state[WAIT], lock, _FOREVER, 0)
        with when(number != 0):  # If the system has no thread to give, the others take this one's tasks.
            call_address(state[pool.START_THREAD], state[pool.WORKER], slot)
        state[pool.THREADS] = number + 1
    return at_most(at_least(state[pool.THREADS], 1), wanted)


def _publish(state: Ref, tasks: Value, threads: Value) -> None:
    """Deal a step's tasks out to the queues, the caller's last, and wake the workers that sleep."""
    state[DONE] = 0
    state[STATUS] = 0
    for dealt in loop(0, threads):
        thread = threads - 1 - dealt
        slot = _slot_of(state, thread)
        front = tasks * thread // threads
        end = tasks * (thread + 1) // threads
        release(slot + QUEUE, (threads << _THREADS_SHIFT) | (front << _FRONT_SHIFT) | end)
        # Reading first spares the cache line of a worker that is awake.
        with when(acquire(slot + ASLEEP) != 0), when(swap_if(slot + ASLEEP, 1, 0)):
            call_address(state[pool.WAKE], slot[LOCK])


def _await_workers(state: Ref, tasks: Value) -> None:
    """A worker that is long in coming may have lost its core, and can have this one while we sleep."""
    spins = Variable(0)
    with endless() as leave_if:
        leave_if(acquire(state + DONE) >= tasks)
        spins.value += 1
        lock = state[SLOTS + LOCK]
        with branches((spins.value < _SPINS // 2) | (lock == 0)) as (spinning, napping):
            with spinning:
                pause()
            with napping:
                call_address(state[WAIT], lock, _NAP, 0)


class _Caller:
    """The Python thread that replays a tape. Meanwhile it lets go of the GIL, and of its float mode."""

    def __init__(self, state: Ref, on_interrupt: Value) -> None:
        self._state = state
        self._on_interrupt = on_interrupt
        self._python_thread = call_address(state[pool.RELEASE_GIL])
        self._own_mode = Variable(swap_float_mode(ieee_mode()))
        self._last_look = Variable(ticks())
        self.raised = Variable(0)
        """1 once the handler of Ctrl-C has raised. The exception stays set in the Python thread."""

    def look_for_interrupt(self) -> None:
        """Handle a pending Ctrl-C, at most once in a moment."""
        state = self._state
        with when(ticks() - self._last_look.value > moment()):
            self.return_to_python()
            # It gives a C int, so the upper half of the word means nothing.
            with when((call_address(state[pool.INTERRUPTED]) & 1) != 0):
                result = call_address(state[pool.CALL], self._on_interrupt)
                call_address(state[pool.DROP], result)
                self.raised.value = result == 0
            call_address(state[pool.RELEASE_GIL])
            self._own_mode.value = swap_float_mode(ieee_mode())
            self._last_look.value = ticks()

    def return_to_python(self) -> None:
        swap_float_mode(self._own_mode.value)
        call_address(self._state[pool.TAKE_GIL], self._python_thread)


def _run_step(
    state: Ref,
    caller: _Caller,
    *,
    function: Value,
    arguments: Ref,
    tasks: Value,
    wanted_threads: Value,
    scratch: Value,
    scratch_size: Value,
) -> Value:
    """Do a step's tasks, with the workers if no other caller has them, and give its status."""
    is_shared = Variable(wanted_threads > 1)
    with when(is_shared.value):
        is_shared.value = swap_if(state + pool.OWNER, 0, 1)
    threads = Variable(1)
    with when(is_shared.value):
        threads.value = _recruit(state, wanted_threads)
        state[pool.FUNCTION] = function
        state[pool.ARGUMENTS] = arguments.address
        state[pool.SCRATCH] = scratch
        state[pool.SCRATCH_SIZE] = scratch_size
        _publish(state, tasks, threads.value)

    done = Variable(0)
    status = Variable(0)
    with endless() as leave_if:
        leave_if(done.value == tasks)
        task = Variable(done.value)
        with when(is_shared.value):
            task.value = _take(state, 0, threads.value)
        leave_if(task.value == _NO_TASK)
        done.value += 1
        with when(status.value == 0):
            own_status = call_address(function, arguments, task.value, scratch)
            caller.look_for_interrupt()
            status.value = select(own_status != 0, own_status, caller.raised.value)
            with when((status.value != 0) & is_shared.value):
                release(state + STATUS, status.value)

    with when(is_shared.value):
        _await_workers(state, tasks - done.value)
        status.value = state[STATUS]
        release(state + pool.OWNER, 0)
    return status.value


def replay(data_word: int) -> Routine:
    """A METH_FASTCALL function that replays a `kernelbay.native.Tape`.

    Its `self` and its arguments are NumPy arrays, which have their data's address in the word `data_word`.
    """

    def read_arguments(step: Ref, buffers: Ref, arguments: Ref) -> Ref:
        """Copy a step's arguments, add the buffers' addresses to them, and give the next step."""
        argument_count = step[2]
        patch_count = step[3]
        for position in loop(0, argument_count):
            arguments[position] = step[_STEP_HEADER_WORDS + position]
        patches = step + (_STEP_HEADER_WORDS + argument_count)
        for number in loop(0, patch_count):
            patch = patches + 2 * number
            arguments[patch[0]] += _words_at(buffers[patch[1]])[data_word]
        return patches + 2 * patch_count

    @inline
    def replay_tape(bound_tape: Ref, buffers: Ref, _count: Value) -> Value:
        words = _words_at(bound_tape[data_word])
        state = _words_at(words[pool.STATE])
        header: Any = read_block(Header, "int64", words + pool.TAPE)
        memory = _words_at(buffers[0])[data_word]
        arguments = _words_at(memory + header.arguments_at)

        caller = _Caller(state, words[pool.ON_INTERRUPT])
        fetch_add(state + pool.CALLERS, 1)
        next_step = Variable(words + (pool.TAPE + _TAPE_HEADER_WORDS))
        failed_step = Variable(0)
        with section() as leave_if:
            for number in loop(0, header.steps):
                step = next_step.value
                tasks = step[1]
                next_step.value = read_arguments(step, buffers, arguments)
                # Only cores that no other caller needs are worth a worker. Any count gives the same results.
                free_cores = words[pool.CORES] + 1 - acquire(state + pool.CALLERS)
                status = _run_step(
                    state,
                    caller,
                    function=step[0],
                    arguments=arguments,
                    tasks=tasks,
                    wanted_threads=at_most(at_most(header.threads, tasks), free_cores),
                    scratch=memory + header.scratch_at,
                    scratch_size=header.scratch_size,
                )
                with when(status != 0):
                    _words_at(memory + header.status_at)[0] = status
                    failed_step.value = number + 1
                leave_if(status != 0)

        fetch_add(state + pool.CALLERS, -1)
        caller.return_to_python()
        result = Variable(0)  # A null result tells Python that an exception is set.
        with when(caller.raised.value == 0):
            result.value = call_address(state[pool.MAKE_INT], failed_step.value)
        return result.value

    return routine(WORDS, WORDS, types.int64)(replay_tape)
