"""A family's launches, taken apart into a form and numbers. Mostly only the numbers change with a length."""

import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from kernelbay.kernels.steps import OUTPUT, WORKSPACE, Address, NativeLaunch, Step
from kernelbay.planning.families import Family
from kernelbay.planning.plan import CallGroup
from kernelbay.tensors import Array, DType
from kernelbay.tracing.recording import Formulas, Outcome, RecordedInt
from kernelbay.tracing.sizes import Sizes

_WORD = 8
_SMALL_ARRAY_BYTES = 2**20


class GroupNumbers(NamedTuple):
    """Where one group's numbers lie among those of its family."""

    members: tuple[int, ...]
    """The positions of its calls in the plan."""
    words: range
    """For each step, its function, its tasks and its arguments. An address counts as its offset."""
    workspace: int
    scratch: int
    """These two numbers are the bytes that the launch needs of each."""
    shapes: Mapping[int, range]
    """For each word that points to a value which follows from the sizes: that value's memory, as words."""


@dataclass(frozen=True, eq=False)
class LaunchForm:
    """What launches have in common if only their numbers differ. There is one object for each form."""

    groups: Sequence[GroupNumbers]
    example: Sequence[CallGroup]
    """It keeps alive the arrays and functions that are told apart by address, so that none is reused."""


class RecordedSizes(Sizes):
    """The sizes of a call that is being recorded."""

    def array(self, sizes: Iterable[Any], dtype: DType) -> Array:
        return np.array(self.of(sizes), object)


class FamilyNumbers:
    """Gives a family's form and numbers for the values of a trace's atoms."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._forms: WeakValueDictionary[Hashable, LaunchForm] = WeakValueDictionary()
        self._formulas: Formulas[LaunchForm] = Formulas()
        self.find = self._formulas.find
        """It asks no kernel, and so needs no lock. It gives None where no formula applies."""

    def compute(self, atoms: Sequence[int]) -> Outcome[LaunchForm] | None:
        """Ask the kernel. None if these sizes call for one that the schedule does not suit."""
        groups = self._family.groups(Sizes(atoms))
        if groups is None:
            return None
        parts = _Parts(groups, self._family.shape_constants)
        form = self._forms.setdefault(tuple(parts.key), LaunchForm(parts.groups, groups))
        if self._family.can_be_recorded and parts.is_native:
            self._formulas.learn(self._recorded, atoms, expected=(form, parts.numbers))
        return form, parts.numbers

    def _recorded(self, atoms: Sequence[Any]) -> Outcome[LaunchForm] | None:
        groups = self._family.new_groups(RecordedSizes(atoms))
        if groups is None:
            return None
        parts = _Parts(groups, self._family.shape_constants)
        form = self._forms.get(tuple(parts.key))
        return None if form is None else (form, parts.numbers)


class _Parts:
    """Takes launches apart as it is made. `key` is equal for two if they differ only in `numbers`."""

    def __init__(self, groups: Sequence[CallGroup], shape_constants: Mapping[int, DType]) -> None:
        self.key: list[Hashable] = []
        self.numbers: list[Any] = []
        self.groups: list[GroupNumbers] = []
        self.is_native = all(isinstance(group.launch, NativeLaunch) for group in groups)
        self._shape_constants = shape_constants
        for group in groups:
            if isinstance(group.launch, NativeLaunch):
                self._add_group(group, group.launch)
            else:
                self.key.append(group)

    def _add_group(self, group: CallGroup, launch: NativeLaunch) -> None:
        numbers = self.numbers
        self.key += (group.kernel, group.packs, len(group.members))
        start = len(numbers)
        pointers: dict[int, int] = {}
        for step in launch.steps:
            self._add_step(group, step, pointers)
        words = range(start, len(numbers))
        workspace, scratch = len(numbers), len(numbers) + 1
        numbers += (launch.workspace, max([step.scratch for step in launch.steps], default=0))
        memory = {}
        for constant in dict.fromkeys(pointers.values()):
            start = len(numbers)
            numbers += _as_words(group.constants[constant], self._shape_constants[constant])
            memory[constant] = range(start, len(numbers))
        members = tuple([member.position for member in group.members])
        shapes = {word: memory[constant] for word, constant in pointers.items()}
        self.groups.append(GroupNumbers(members, words, workspace, scratch, shapes))

    def _add_step(self, group: CallGroup, step: Step, pointers: dict[int, int]) -> None:
        """`pointers` gains the number of the constant that each word points to, if that is a shape."""
        numbers = self.numbers
        key = self.key
        key.append(("step", len(numbers)))
        if type(step.function) is int:
            numbers.append(step.function)
        else:
            key.append(id(step.function))
            numbers.append(0)
        numbers.append(step.tasks)
        for argument in step.arguments:
            if type(argument) is int or type(argument) is RecordedInt:
                numbers.append(argument)
            elif type(argument) is Address:
                key.append((len(numbers), argument.space, argument.position))
                if argument.space == WORKSPACE:
                    numbers.append(argument.offset)
                    continue
                tensor = argument.position + (len(group.call.inputs) if argument.space == OUTPUT else 0)
                location = group.members[0].locations[tensor]
                if location is not None and location.is_constant and location.number in self._shape_constants:
                    pointers[len(numbers)] = location.number
                numbers.append(group.offsets[tensor] + argument.offset)
            elif isinstance(argument, tuple):
                numbers += [word if type(word) is RecordedInt else int(word) for word in argument]
            elif isinstance(argument, np.ndarray):
                key.append((len(numbers), _array_key(argument)))
                numbers.append(0)
            elif isinstance(argument, float | np.floating):
                numbers += struct.unpack("q", struct.pack("d", argument))
            else:
                numbers.append(int(argument or 0))
        key.append(len(numbers))


def _array_key(array: Array) -> Hashable:
    """A small array that `reshape` made, such as a row of zeros, may be swapped for an equal one."""
    if array.flags.owndata and array.nbytes <= _SMALL_ARRAY_BYTES:
        return array.dtype, array.strides, array.tobytes()
    address: int = array.ctypes.data
    return address


def _as_words(array: Array, dtype: DType) -> list[Any]:
    """The memory of an array of signed integers, as little-endian 64-bit words."""
    elements = array.ravel().tolist()
    per_word = _WORD // dtype.itemsize
    modulus = 1 << 8 * dtype.itemsize
    words = []
    for start in range(0, len(elements), per_word):
        *lower, word = elements[start : start + per_word]
        for element in reversed(lower):
            word = word * modulus + element % modulus
        words.append(word)
    return words
