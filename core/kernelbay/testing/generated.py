"""The scenarios that no case lists: axes of size 1, and other attributes, constants and dtypes.

Each starts from a listed scenario that the kernel has passed, so a kernel for a narrow kind of call is varied
within that kind. The choices are seeded by the operator and the dtype.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any

from kernelbay.ops.call import Call
from kernelbay.tensors import FLOATS, INDICES, INTEGERS
from kernelbay.testing.attribute_values import values_to_try
from kernelbay.testing.listed import RAGGED, SQUARE, stretched
from kernelbay.testing.resizing import Resizer, Slot
from kernelbay.testing.samples import Samples, data_positions, has_kernels_dtype, weight_positions
from kernelbay.testing.scenario import STRIDED_LAYOUTS, Goal, Scenario, Values

_BASES_PER_GOAL = 8  # a value that is illegal in so many cases is taken to be illegal in all
_SEARCHES_PER_GOAL = 3  # a search that finds nothing asks the definition some hundred times
_MOST_SHRUNK_SIZES = 32

_Change = Callable[[Scenario], Scenario | None]


class ScenarioGenerator:
    """Makes the goals for one kernel in one dtype. `bases` are the listed scenarios to start from."""

    def __init__(self, samples: Samples, bases: Sequence[Scenario], largest: int) -> None:
        self._samples = samples
        self._definition = samples.definition
        self._bases = list(bases)
        self._largest = largest
        self._limit = max(largest // 8, min(largest, 2**10))
        """The most elements in a generated tensor: there are many, so they are smaller than listed ones."""
        self._random = Random(f"{self._definition.qualified_name} {samples.dtype}")
        self._resizers: dict[int, Resizer] = {}
        self._changed: dict[tuple[_Change, int], Scenario | None] = {}
        """What each change made of each base, by its case. Several goals share one search."""

    def goals(self) -> Iterator[Goal]:
        """All the goals, the plainest first."""
        if not self._bases:
            return
        yield from self._each_axis_at_one()
        yield from self._each_size_at_one()
        yield from self._each_attribute_value()
        yield from self._each_input_constant_or_absent()
        yield from self._each_dtype()
        yield from self._weights_that_fit_narrower_types()

    def _each_axis_at_one(self) -> Iterator[Goal]:
        """Each axis of each input, for each number of axes that the input has in some case."""
        bases_by_axis: dict[tuple[Slot, int], list[Scenario]] = {}
        for base in self._shuffled(self._bases):
            resizer = self._resizer(base)
            for slots in resizer.axes_by_size().values():
                for slot in slots:
                    bases_by_axis.setdefault((slot, resizer.call.input(slot.owner).ndim), []).append(base)
        for (slot, _rank), bases in bases_by_axis.items():
            yield from self._both_ways(bases[:_SEARCHES_PER_GOAL], partial(self._shrunk, slots=[slot]))

    def _each_size_at_one(self) -> Iterator[Goal]:
        """All the axes of one size at once, such as both sides of a window, in each case."""
        groups = [
            (base, slots) for base in self._bases for slots in self._resizer(base).axes_by_size().values()
        ]
        # A kernel has its own path for each kind of case, and the axes that go together tell the most.
        groups = sorted(self._shuffled(groups), key=lambda group: len(group[1]) == 1)
        for base, slots in groups[:_MOST_SHRUNK_SIZES]:
            yield from self._both_ways([base], partial(self._shrunk, slots=slots))

    def _each_attribute_value(self) -> Iterator[Goal]:
        for name, attribute in self._definition.attributes.items():
            for value in values_to_try(name, attribute, self._samples.cases, self._random):
                yield from self._attribute_value(name, value)

    def _attribute_value(self, name: str, value: Any) -> Iterator[Goal]:
        bases = [base for base in self._shuffled(self._bases) if self._may_take(base, name, value)]
        bases = bases[:_BASES_PER_GOAL]
        change = partial(self._with_attribute, name=name, value=value)
        first = next(iter(self._goal(bases, change)), None)
        if first is None:
            return
        yield self._goal(bases, change)
        # A fault in how weights are packed for an attribute often shows only beyond the first tile. Where the
        # attribute shapes the inputs, much depends on how it divides them, so each base is tried.
        shapes_inputs = bool(first.inputs)
        for group in [[base] for base in bases] if shapes_inputs else [bases[::-1]]:
            yield self._goal(group, change, finish=self._grown_with_constant_weights)

    def _each_input_constant_or_absent(self) -> Iterator[Goal]:
        bases = sorted(self._shuffled(self._bases), key=lambda base: -len(self._data_positions(base)))
        for position in sorted({position for base in bases for position in self._data_positions(base)}):
            having = [base for base in bases if position in self._data_positions(base)][:_BASES_PER_GOAL]
            yield [base._replace(constants=(position,)) for base in having]
            if len(self._data_positions(having[0])) > 2:
                yield [self._with_constants_except(base, position) for base in having]
            if self._definition.input_at(position).optional:
                yield from self._both_ways(having, partial(self._without_input, position=position))
        yield [base._replace(constants=self._data_positions(base)) for base in bases[:_BASES_PER_GOAL]]

    def _each_dtype(self) -> Iterator[Goal]:
        """Each dtype of each input whose dtype is not the kernel's own, such as weights or indices."""
        groups: dict[str | int, list[int]] = {}
        for position, formal in enumerate(self._definition.inputs):
            groups.setdefault(formal.group or position, []).append(position)
        for positions in groups.values():
            formals = [self._definition.inputs[position] for position in positions]
            if len(formals[0].dtypes) == 1 or any(has_kernels_dtype(self._definition, f) for f in formals):
                continue
            having = [base for base in self._bases if any(self._call(base).inputs[p] for p in positions)]
            for dtype in formals[0].dtypes:
                change = partial(self._with_dtype, positions=positions, dtype=dtype)
                yield from self._both_ways(self._shuffled(having)[:_BASES_PER_GOAL], change)

    def _weights_that_fit_narrower_types(self) -> Iterator[Goal]:
        """A kernel may store large constants in a narrower type where that loses nothing."""
        bases = [base for base in self._shuffled(self._bases) if weight_positions(self._call(base))]
        if not self._definition.work or not bases:
            return
        bases = sorted(bases, key=lambda base: -len(self._resizer(base).axes_by_size()))[:_BASES_PER_GOAL]
        kinds: tuple[Values, ...] = ()
        if self._samples.dtype in FLOATS:
            kinds = ("float16", "bfloat16")
        elif self._samples.dtype in INTEGERS:
            kinds = ("small",)
        for values in kinds:
            large = partial(self._with_large_weights, values=values)
            yield self._goal(bases, large)
            yield self._goal(bases, large, finish=self._with_one_row)

    # From a change to goals.

    def _goal(self, bases: list[Scenario], change: _Change, finish: _Change | None = None) -> Goal:
        """The change made to each base in turn, as far as the result is valid."""
        for base in bases:
            if (change, base.case) not in self._changed:
                self._changed[change, base.case] = change(base)
            scenario = self._changed[change, base.case]
            if scenario and finish:
                scenario = finish(scenario)
            if scenario:
                yield scenario
                if with_safe_indices := self._with_first_index_only(scenario):
                    yield with_safe_indices

    def _both_ways(self, bases: list[Scenario], change: _Change) -> Iterator[Goal]:
        """Kernels often have one path for constant weights and another for those that come with the call."""
        yield self._goal(bases, change)
        yield self._goal(bases, change, finish=self._with_constant_weights)

    # The changes. Each gives None where it makes no valid call.

    def _shrunk(self, base: Scenario, slots: list[Slot]) -> Scenario | None:
        return self._resizer(base).resized(slots, 1)

    def _may_take(self, base: Scenario, name: str, value: Any) -> bool:
        """Whether the value is new to this base, and if it is a list, as long as the one that it replaces."""
        present = self._call(base).attributes[name]
        if isinstance(present, tuple) and isinstance(value, tuple) and len(present) != len(value):
            return False
        return self._definition.attributes[name].kind in ("dtype", "tensor", "any") or present != value

    def _with_attribute(self, base: Scenario, name: str, value: Any) -> Scenario | None:
        resizer, slot = self._resizer(base), Slot("attribute", name)
        if slot in resizer.sizes and value > 0:
            return resizer.resized([slot], value)
        return self._if_valid(base._replace(attributes={name: value}))

    def _without_input(self, base: Scenario, position: int) -> Scenario | None:
        return self._if_valid(base._replace(inputs={position: None}))

    def _with_dtype(self, base: Scenario, positions: list[int], dtype: str) -> Scenario | None:
        count = len(self._call(base).inputs)
        if positions[-1] == len(self._definition.inputs) - 1:  # the last input may be variadic
            positions = [*positions[:-1], *range(positions[-1], count)]
        return self._if_valid(base._replace(dtypes=dict.fromkeys(positions, dtype)))

    def _with_constants_except(self, base: Scenario, position: int) -> Scenario:
        return base._replace(
            constants=tuple(other for other in self._data_positions(base) if other != position)
        )

    def _with_constant_weights(self, scenario: Scenario) -> Scenario | None:
        weights = weight_positions(self._samples.call_in(scenario))
        return scenario._replace(constants=weights) if weights else None

    def _grown_with_constant_weights(self, scenario: Scenario) -> Scenario:
        """The scenario with its larger axes past a tile, in any layout, and with its attribute as it is."""
        kept = dict(scenario.attributes)
        resizer = Resizer(self._samples, scenario, self._limit)
        grown_count = 0
        for size in sorted(resizer.axes_by_size(), reverse=True):
            slots = resizer.axes_by_size().get(size)
            if not slots or not 3 < size < RAGGED[0]:  # the smallest are windows and batches
                continue
            grown = resizer.resized(slots, RAGGED[0] + 2 * grown_count, thorough=False)
            if grown and kept.items() <= grown.attributes.items():
                scenario, grown_count = grown, grown_count + 1
                resizer = Resizer(self._samples, scenario, self._limit)
        layout = self._random.choice(["dense", *STRIDED_LAYOUTS[:3]])
        return scenario._replace(constants=weight_positions(resizer.call), layout=layout)

    def _with_large_weights(self, base: Scenario, values: Values) -> Scenario:
        sizes = stretched(self._samples, base.case, SQUARE, self._largest)
        return Scenario(base.case, sizes, values=values, constants=weight_positions(self._call(base)))

    def _with_one_row(self, scenario: Scenario) -> Scenario | None:
        """The scenario with 1 for each size that only its first input has."""
        resizer = Resizer(self._samples, scenario, self._largest)
        own = [slots for slots in resizer.axes_by_size().values() if all(slot.owner == 0 for slot in slots)]
        return resizer.with_sizes({slot: 1 for slots in own for slot in slots}) if own else None

    def _with_first_index_only(self, scenario: Scenario) -> Scenario | None:
        """A case's indices may point beyond an axis that has shrunk, which a single 0 never does."""
        call, inputs = self._samples.call_in(scenario), dict(scenario.inputs)
        for position, spec in enumerate(call.inputs):
            formal = self._definition.input_at(position)
            if spec and spec.ndim and formal.role == "index" and formal.dtypes == INDICES:
                zero: Any = 0
                for _ in range(spec.ndim):
                    zero = [zero]
                inputs[position] = zero
        return self._if_valid(scenario._replace(inputs=inputs)) if inputs != scenario.inputs else None

    # Helpers.

    def _if_valid(self, scenario: Scenario) -> Scenario | None:
        return scenario if self._samples.fits(scenario, self._limit) else None

    def _resizer(self, base: Scenario) -> Resizer:
        if base.case not in self._resizers:
            self._resizers[base.case] = Resizer(self._samples, base, self._limit)
        return self._resizers[base.case]

    def _call(self, base: Scenario) -> Call:
        return self._resizer(base).call

    def _data_positions(self, base: Scenario) -> tuple[int, ...]:
        return data_positions(self._call(base))

    def _shuffled(self, items: list[Any]) -> list[Any]:
        return self._random.sample(items, len(items))
