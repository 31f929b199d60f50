"""Letting a stream's run go straight to a patched tape.

A token pushes Python out of the processor's caches, so each line costs several times what it would in a
loop. All that lies between the feeds' shapes and the tape's words is therefore recorded as one formula: the
checks, the template's guards and the kernels' own formulas.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from numpy import ndarray

from kernelbay.execution.patching import Patcher, StepFailed
from kernelbay.execution.resizing import Resizer
from kernelbay.streams.graphs import buffer_name, rows_name
from kernelbay.streams.held import Held
from kernelbay.streams.state import State
from kernelbay.tensors import PLAIN, Array, Shape
from kernelbay.tracing.recording import Formulas, Outcome

Check: TypeAlias = Callable[[Held, Mapping[str, Shape]], int | None]
"""Raises if feeds of these shapes do not go with a state, and else gives their tokens if it can tell."""


def key_and_sizes(feeds: object, outputs: object) -> tuple[Hashable, list[int]] | None:
    """All that is checked of the feeds but their sizes, and those. None unless they are NumPy arrays."""
    if type(feeds) is not dict:
        return None
    if outputs is None:
        key: list[Any] = [None]
    elif isinstance(outputs, list | tuple) and all(type(name) is str for name in outputs):
        key = [tuple(outputs)]
    else:
        return None
    sizes: list[int] = []
    for name, array in feeds.items():
        if type(array) is not ndarray or not array.flags.carray:
            return None
        key += (name, array.dtype, array.ndim)
        sizes += array.shape
    return tuple(key), sizes


class StreamShortcut:
    """Runs one template, which holds the whole model, for states of one form and feeds of one key."""

    def __init__(
        self, resizer: Resizer, states: Sequence[State], feeds: Mapping[str, Array], outputs: Sequence[str]
    ) -> None:
        template = resizer.template
        self.resizer = resizer
        self._caches = [state for state in states if state.is_cache]
        self._replaced = {
            state.name: state.output
            for state in states
            if state.output is not None and not state.is_cache and not state.is_fixed
        }
        self._outputs = outputs
        self._gives_only_outputs = list(template.computed_results) == list(outputs)
        self._checked_shapes = {name: array.shape for name, array in feeds.items()}
        held_names = {buffer_name(cache.name): cache.name for cache in self._caches}
        # A count of rows is no tensor to the plan, so it needs no array.
        self._held_names = [held_names.get(name, name) for name in template.inputs.keys]
        self._fed = [(position, name) for position, name in enumerate(template.inputs.keys) if name in feeds]
        self._fresh = [(spec.ndim, spec.dtype) for spec in template.schedule.fresh]
        self._formulas: Formulas[Patcher] = Formulas()

    @staticmethod
    def can_serve(resizer: Resizer, caches: Sequence[State], wanted: Sequence[str]) -> bool:
        """Whether each cache grows in place, all else is computed, and only caches' rows decide shapes."""
        template = resizer.template
        rows = {rows_name(cache.name) for cache in caches}
        return (
            set(template.schedule.grown) == {cache.output for cache in caches}
            and {*template.schedule.grown, *template.computed_results} == set(wanted)
            and all(key.layout == PLAIN for key in template.inputs.keys.values())
            and all(key.elements is None or name in rows for name, key in template.inputs.keys.items())
        )

    def run(
        self, held: Held, feeds: Mapping[str, Array], sizes: list[int]
    ) -> tuple[dict[str, Any], Held] | None:
        """The results and the next state, or None if the run has to take the long way."""
        found = self._formulas.find([held.position, *sizes])
        if found is None:
            return None
        patcher, numbers = found
        fresh = []
        start = 1
        for rank, dtype in self._fresh:
            fresh.append((tuple(numbers[start : start + rank]), dtype))
            start += rank
        known_inputs = held.inputs
        assert known_inputs is not None, "a state that has a form has these too"
        if self not in known_inputs:
            known_inputs[self] = list(map(held.arrays.get, self._held_names))
        inputs: list[Any] = known_inputs[self].copy()
        for place, name in self._fed:
            inputs[place] = feeds[name]
        try:
            results = patcher.run(inputs, numbers[start:], fresh)
        except StepFailed:  # The long way fails too, and words the error.
            return None
        position = held.position + numbers[0]
        arrays, earliest = held.arrays, held.earliest
        if self._replaced:
            arrays = {**arrays, **{name: results[output] for name, output in self._replaced.items()}}
            earliest = position
            known_inputs = {}
        # This skips the constructor's Python code, which the replay has pushed out of the caches.
        fields = (arrays, position, held.dropped, earliest, held.sizes, held.form, known_inputs, held.padding)
        following = tuple.__new__(Held, fields)
        if not self._gives_only_outputs:
            results = {name: results[name] for name in self._outputs}
        return results, following

    def learn(self, held: Held, sizes: Sequence[int], check: Check) -> None:
        """Record the way to the tape for a run from `held` that has just gone the long way."""

        def work_out(observed: Sequence[Any]) -> Outcome[Patcher] | None:
            return self._work_out(held._replace(position=observed[0]), observed[1:], check)

        observed = [held.position, *sizes]
        if expected := work_out(observed):
            self._formulas.learn(work_out, observed, expected)

    def _work_out(self, held: Held, feed_sizes: Sequence[int], check: Check) -> Outcome[Patcher] | None:
        """The patcher, with the caches' growth, the sizes of the results, and the numbers to patch in."""
        template = self.resizer.template
        remaining = iter(feed_sizes)
        shapes = {name: tuple(islice(remaining, len(shape))) for name, shape in self._checked_shapes.items()}
        tokens = check(held, shapes)
        if held.position == 0:  # A first run may have a graph of its own.
            return None
        for name, shape in shapes.items():
            # No guard looks at a feed that the plan does not read, so it must stay as it was checked.
            if name not in template.inputs.keys and shape != self._checked_shapes[name]:
                return None
        keys = dict(template.inputs.keys)
        for name, held_name in zip(keys, self._held_names):
            if name in shapes:
                keys[name] = keys[name]._replace(shape=shapes[name])
            elif held_name in held.arrays:
                keys[name] = keys[name]._replace(shape=held.arrays[held_name].shape)
        for cache in self._caches:
            keys[rows_name(cache.name)] = keys[rows_name(cache.name)]._replace(elements=(held.rows(cache),))
        variables = template.inputs.variables_for(keys)
        resized = None if variables is None else self.resizer.find(variables)
        if resized is None:
            return None

        growths = []
        for cache in self._caches:
            assert cache.output is not None and cache.axis is not None
            rows = template.schedule.grown[cache.output].spec.shape[cache.axis]
            growths.append(resized.sizes[rows] - held.rows(cache))
        growth = growths[0] if tokens is None else tokens
        if any(own != growth for own in growths):
            return None
        for name, output in self._replaced.items():
            if resized.sizes.of(template.schedule.results[output].spec.shape) != held.arrays[name].shape:
                return None
        result_sizes = [size for shape, _ in resized.fresh for size in shape]
        return resized.patcher, [growth, *result_sizes, *resized.changing]
