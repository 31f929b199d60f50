"""A plan that is one native tape, as it is saved: with no address in it, and a list of where they belong."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelbay.execution.binding import tapes_of
from kernelbay.execution.stage import ReadyPlan
from kernelbay.kernels.steps import NativeLaunch, Step
from kernelbay.kernels.tape import Tape
from kernelbay.planning.plan import CallGroup, Plan
from kernelbay.plugins.registry import Registry
from kernelbay.saved.arrays import ArrayWriter
from kernelbay.saved.replays import SECTIONS
from kernelbay.saved.values import Encoder, encoded_dtype
from kernelbay.tensors import PLAIN, Array

_LIKE_AN_ADDRESS = range(2**46, 2**48)
"""Where systems put mappings. A step with such an integer has probably broken its kernel's `can_be_saved`."""


def is_one_tape(
    ready: ReadyPlan, outputs: Sequence[str], registry: Registry, routines: Mapping[int, str]
) -> bool:
    """Whether replaying saved steps on row-major feeds would give all the outputs.

    `routines` has the symbol of each routine that is saved, by its address.
    """
    plan = ready.executor.plan
    return (
        bool(plan.groups)
        and plan.placement is None
        and set(plan.computed_results) == set(outputs)
        and all(key.layout == PLAIN for key in ready.template.inputs.keys.values())
        and all(_can_be_saved(group, registry, routines) for group in plan.groups)
    )


def _can_be_saved(group: CallGroup, registry: Registry, routines: Mapping[int, str]) -> bool:
    return (
        isinstance(group.launch, NativeLaunch)
        and registry.entry_of(group.kernel).kernel.can_be_saved
        and group.call.definition.family != "random"  # Every process would draw the same numbers.
        and all(_has_only_saved_addresses(step, routines) for step in group.launch.steps)
    )


def _has_only_saved_addresses(step: Step, routines: Mapping[int, str]) -> bool:
    if type(step.function) is not int or step.function not in routines:
        return False
    words = [word for own in step.arguments for word in (own if isinstance(own, tuple) else (own,))]
    return all(word in routines for word in words if type(word) is int and word in _LIKE_AN_ADDRESS)


def encoded_plan(
    ready: ReadyPlan, values: Mapping[str, Array], arrays: ArrayWriter, routines: Mapping[int, str]
) -> dict[str, Any]:
    """What `SavedReplay` is made from, for a plan that `is_one_tape`. `values` are its feeds."""
    plan = ready.executor.plan
    words, relocations, symbols = _relocatable(plan, arrays, routines)
    tables = Encoder(arrays.add_table)
    keys = ready.template.inputs.keys
    return {
        "feeds": {name: [encoded_dtype(array.dtype), array.shape] for name, array in values.items()},
        "inputs": list(keys),
        "elements": {name: key.elements for name, key in keys.items() if key.elements is not None},
        "fresh": [[encoded_dtype(spec.dtype), spec.shape] for spec in plan.fresh],
        "results": dict(plan.computed_results),
        "slot_offsets": plan.slot_offsets,
        "slots_size": plan.slots_size,
        "routines": symbols,
        "words": tables.array(words),
        "relocations": tables.array(relocations),
    }


def _relocatable(
    plan: Plan, arrays: ArrayWriter, routines: Mapping[int, str]
) -> tuple[Array, Array, list[str]]:
    """The tape's words, its relocations, and the symbols of its routines.

    A relocation is a word's position and the number of the base whose address is to be added to that word.
    The bases are `SECTIONS` and then the routines.
    """
    # The tape is encoded with every array at address 0, and again with each at a number of its own. The
    # words that differ are those that point into arrays, and the difference says into which.
    pointed_at: list[Array] = []

    def numbered(array: Array) -> int:
        pointed_at.append(array)
        return len(pointed_at)

    words = _words(plan, lambda array: 0).copy()
    numbers = _words(plan, numbered) - words
    constants = {id(array) for group in plan.groups for array in group.constants}
    relocations = []
    symbols: dict[str, int] = {}
    for position in np.flatnonzero(np.isin(words, list(routines))).tolist():
        symbol = routines[int(words[position])]
        relocations.append((position, len(SECTIONS) + symbols.setdefault(symbol, len(symbols))))
        words[position] = 0
    for position in np.flatnonzero(numbers).tolist():
        array = pointed_at[numbers[position] - 1]
        # Packs have their places already. What is neither a pack nor a constant was made with the launch.
        place = arrays.add_weights(array) if id(array) in constants else arrays.add_table(array)
        relocations.append((position, SECTIONS.index(place.section)))
        words[position] += place.offset
    return words, np.array(relocations, np.int64).reshape(-1, 2), list(symbols)


def _words(plan: Plan, address_of: Callable[[Array], int]) -> Array:
    tapes = {}
    for group in plan.groups:
        # The threads only go into the header, and loading gives its own number.
        for member, tape in zip(group.members, tapes_of(group, threads=1, address_of=address_of)):
            tapes[member.position] = tape
    return Tape.joined([tapes[position] for position in range(plan.call_count)]).words()
