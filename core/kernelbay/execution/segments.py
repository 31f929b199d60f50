"""Segments: the pieces in which bound calls run on the host. Neighbouring native calls make one."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from kernelbay.dispatch.blame import blame
from kernelbay.dispatch.executable import Executable, replay_of
from kernelbay.errors import KernelbayError
from kernelbay.execution.binding import BoundCall
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.tape import Tape
from kernelbay.planning.plan import Location
from kernelbay.tensors import Array, DType, Shape, Spec

Buffers: TypeAlias = Sequence[Array]
"""The buffers of one run, by their numbers in the plan."""


class Segment(Protocol):
    def run(self, buffers: Buffers) -> None: ...


class NativeSegment:
    """Replays native calls as one tape, with no Python between them."""

    def __init__(self, calls: Sequence[BoundCall], context: Context) -> None:
        self._calls = calls
        self._tape = Tape.joined([call.work for call in calls if isinstance(call.work, Tape)])
        self._replay = replay_of(self._tape, context)
        self.workspace_size = self._tape.memory_size

    def run(self, buffers: Buffers) -> None:
        if failed := self._replay(*buffers):
            raise step_error(self._calls, failed, self._tape.status(buffers[0]))


def step_error(calls: Sequence[BoundCall], failed: int, status: int) -> KernelbayError:
    """The error for the native step of this number, from 1. Each of the calls may have several steps."""
    for call in calls:
        assert isinstance(call.work, Tape), "the step lies before the first call that is not native"
        if failed <= len(call.work.steps):
            return call.member.origin.blamed(blame(call.entry, call.work.error_for(failed, status)))
        failed -= len(call.work.steps)
    raise AssertionError("the step belongs to one of the calls")


class PythonSegment:
    """Runs one call of a kernel that is written in Python."""

    workspace_size = 0

    def __init__(self, call: BoundCall) -> None:
        assert isinstance(call.work, Executable)
        self._executable = call.work
        self._origin = call.member.origin
        self._operands = Operands(call)

    def run(self, buffers: Buffers) -> None:
        try:
            self._executable.write(self._operands.inputs(buffers), self._operands.outputs(buffers))
        except (KernelbayError, MemoryError) as error:
            raise self._origin.blamed(error) from error.__cause__


def host_segments(calls: Sequence[BoundCall], context: Context) -> list[NativeSegment | PythonSegment]:
    segments: list[NativeSegment | PythonSegment] = []
    for is_native, neighbours in groupby(calls, lambda call: isinstance(call.work, Tape)):
        if is_native:
            segments.append(NativeSegment(list(neighbours), context))
        else:
            segments += map(PythonSegment, neighbours)
    return segments


class _BufferView(NamedTuple):
    """How to look at one of a run's buffers as a tensor."""

    buffer: int
    shape: Shape
    dtype: DType
    offset: int
    strides: Shape


class Operands:
    """Gives a call's inputs and outputs as NumPy arrays."""

    def __init__(self, call: BoundCall) -> None:
        group = call.group
        specs = group.call.inputs + group.call.outputs
        operands = [
            _operand(spec, location, offset, group.constants)
            for spec, location, offset in zip(specs, call.member.locations, group.offsets)
        ]
        self._inputs = operands[: len(group.call.inputs)]
        self._outputs = operands[len(group.call.inputs) :]

    def inputs(self, buffers: Buffers) -> list[Array | None]:
        return _arrays(self._inputs, buffers)

    def outputs(self, buffers: Buffers) -> list[Array | None]:
        return _arrays(self._outputs, buffers)


def _operand(
    spec: Spec | None, location: Location | None, offset: int, constants: Sequence[Array]
) -> _BufferView | Array | None:
    """A view to take in each run, or the array itself if it is the same in all."""
    if spec is None or location is None:
        return None
    if location.is_constant and spec.value is not None:  # The operand is the whole of its constant.
        return constants[location.number]
    if spec.size == 0:
        return np.empty(spec.shape, spec.dtype)
    strides = tuple([stride * spec.dtype.itemsize for stride in spec.strides])
    if location.is_constant:
        return np.ndarray(spec.shape, spec.dtype, constants[location.number], offset, strides)
    return _BufferView(location.number, spec.shape, spec.dtype, offset, strides)


def _arrays(operands: Sequence[_BufferView | Array | None], buffers: Buffers) -> list[Array | None]:
    arrays: list[Array | None] = []
    for operand in operands:
        if isinstance(operand, _BufferView):
            buffer, shape, dtype, offset, strides = operand
            arrays.append(np.ndarray(shape, dtype, buffers[buffer], offset, strides))
        else:
            arrays.append(operand)
    return arrays
