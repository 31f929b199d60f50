"""Change one size in a case, and find what else must change for the call to stay valid.

A definition does not say how its sizes are related: it only accepts or refuses a call. But sizes that depend
on one another are nearly always equal, or in direct or inverse proportion. So a short search finds a valid
call, as it finds the shapes of MatMulNBits' weights for another `block_size`.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations, islice, product
from typing import Any, Literal, NamedTuple

from kernelbay.ops.call import Call
from kernelbay.ops.definition import Random
from kernelbay.ops.shapes import ceil_div
from kernelbay.testing.samples import Samples
from kernelbay.testing.scenario import Scenario

LONGEST_LIST = 12
"""A longer list is a table of data, such as a tree's nodes, whose entries are neither sizes nor settings."""
_MOST_GUESSES = 150
_LARGEST_SIZE = 2**16  # a larger number is no size: it stands for "to the end", say


class Slot(NamedTuple):
    """A place in a call that holds an integer, which may be a size."""

    kind: Literal["axis", "static", "attribute"]
    """An axis of an input, an entry of a static input, or an attribute or one of its entries."""
    owner: Any
    """The input's position, or the attribute's name."""
    entry: int | None = None


def slots_of(call: Call) -> dict[Slot, int]:
    """Every slot of the call that holds a positive number, with that number."""
    found: dict[Slot, int] = {}
    for position, spec in enumerate(call.inputs):
        if spec is None:
            continue
        if call.definition.input_at(position).role != "static":
            found |= {Slot("axis", position, axis): size for axis, size in enumerate(spec.shape)}
        elif spec.ndim == 1 and spec.dtype.kind == "i" and spec.size <= LONGEST_LIST:
            found |= {Slot("static", position, entry): size for entry, size in enumerate(spec.tolist())}
    for name, value in call.attributes.items():
        attribute = call.definition.attributes[name]
        if value is None or names_axes(name):
            continue
        if attribute.kind == "int":
            found[Slot("attribute", name)] = value
        elif attribute.kind == "ints" and len(value) <= LONGEST_LIST:
            found |= {Slot("attribute", name, entry): size for entry, size in enumerate(value)}
    return {slot: size for slot, size in found.items() if 0 < size < _LARGEST_SIZE}


def names_axes(attribute: str) -> bool:
    """Whether an attribute of this name counts axes. ONNX's own operators all keep to these names."""
    return attribute.endswith(("axis", "axes")) or attribute == "perm"


class Resizer:
    """Makes valid scenarios of other sizes from one scenario, with at most `limit` elements in a tensor."""

    def __init__(self, samples: Samples, scenario: Scenario, limit: int) -> None:
        self._samples = samples
        self._scenario = scenario
        self._limit = limit
        self._inputs = samples.sample(scenario).inputs
        self.call = samples.call_in(scenario)
        self.sizes = slots_of(self.call)

    def with_sizes(self, changes: Mapping[Slot, int]) -> Scenario | None:
        """The scenario with just these changes, or None if that is not a valid call."""
        inputs, attributes = dict(self._scenario.inputs), dict(self._scenario.attributes)
        for slot, size in changes.items():
            if slot.kind == "attribute" and slot.entry is None:
                attributes[slot.owner] = size
            elif slot.kind == "attribute":
                entries = attributes.get(slot.owner, self.call.attributes[slot.owner])
                attributes[slot.owner] = _with_entry(entries, slot, size)
            elif slot.kind == "static":
                entries = inputs.get(slot.owner, self.call.input(slot.owner).tolist())
                inputs[slot.owner] = list(_with_entry(entries, slot, size))
            elif size > self.sizes[slot] and self._holds_indices(slot.owner):
                return None  # they would be repeated, and where a repeated index is written, any may win
            else:
                changed = inputs.get(slot.owner)
                shape = changed if isinstance(changed, tuple) else self.call.input(slot.owner).shape
                inputs[slot.owner] = _with_entry(shape, slot, size)
        scenario = self._scenario._replace(inputs=inputs, attributes=attributes)
        return scenario if self._samples.fits(scenario, self._limit) else None

    def resized(self, slots: list[Slot], new: int, *, thorough: bool = True) -> Scenario | None:
        """A valid scenario in which `slots`, which hold one size now, hold `new`. Little else changes."""
        wanted = dict.fromkeys(slots, new)
        seen = []
        for others in islice(self._repairs(slots, new, thorough), _MOST_GUESSES):
            changes = {slot: size for slot, size in (others | wanted).items() if size != self.sizes[slot]}
            if changes not in seen:
                seen.append(changes)
                if scenario := self.with_sizes(changes):
                    return scenario
        return None

    def axes_by_size(self) -> dict[int, list[Slot]]:
        """The inputs' axes that are longer than 1, grouped by their size."""
        groups: dict[int, list[Slot]] = {}
        for slot, size in self.sizes.items():
            if slot.kind == "axis" and size > 1:
                groups.setdefault(size, []).append(slot)
        return groups

    def _repairs(self, slots: list[Slot], new: int, thorough: bool) -> Iterator[dict[Slot, int]]:
        """Guesses at what must change along with `slots`, the smallest first."""
        old = self.sizes[slots[0]]
        others = {
            slot: size for slot, size in self.sizes.items() if slot not in slots and self._is_free(slot)
        }
        equal = {slot: new for slot, size in others.items() if size == old}
        multiples = {slot: size // old * new for slot, size in others.items() if size % old == 0}
        yield {}
        if thorough:
            for slot in equal:
                yield {slot: new}
        for changes in (equal, multiples):
            yield {slot: size for slot, size in changes.items() if slot.kind == "axis"}
            yield changes
        if not thorough:
            return
        # A few other sizes follow, in direct or in inverse proportion. Those of the first input go last:
        # it is the data, and the others, such as packed weights, are made to fit it.
        other_sizes = sorted(set(others.values()) - {1})
        data_shape = self.call.inputs[0].shape if self.call.inputs and self.call.inputs[0] else ()
        beside_data = [size for size in other_sizes if size not in data_shape]
        for chosen in chain(_subsets(beside_data, 3), _subsets(other_sizes, 2)):
            options = [(_scaled(size, new, old), _scaled(size, old, new)) for size in chosen]
            for results in product(*options):
                follows = dict(zip(chosen, results))
                yield equal | {slot: follows[size] for slot, size in others.items() if size in follows}

    def _is_free(self, slot: Slot) -> bool:
        """Whether the slot may follow a change in another. An attribute with a few choices may not."""
        return slot.kind != "attribute" or not self.call.definition.attributes[slot.owner].choices

    def _holds_indices(self, position: int) -> bool:
        formal = self.call.definition.input_at(position)
        is_given = not isinstance(self._inputs[position], Random)
        return is_given and formal.role == "index" and "int64" in formal.dtypes


def _subsets(sizes: list[int], most: int) -> Iterator[tuple[int, ...]]:
    for count in range(1, most + 1):
        yield from combinations(sizes, count)


def _with_entry(entries: tuple[int, ...] | list[int], slot: Slot, size: int) -> tuple[int, ...]:
    return tuple(size if entry == slot.entry else old for entry, old in enumerate(entries))


def _scaled(size: int, numerator: int, denominator: int) -> int:
    """size · numerator / denominator, rounded up."""
    return ceil_div(size * numerator, denominator)
