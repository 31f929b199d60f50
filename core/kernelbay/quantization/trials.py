"""Running the model at some choice of precisions, to measure its error and its time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

from kernelbay.errors import OutOfRangeError, ShapeError
from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.resources import Resources
from kernelbay.execution.watching import watched_by
from kernelbay.graph.ir import Graph
from kernelbay.ops.precision import HIGH
from kernelbay.planning.steps import PlannedStep
from kernelbay.quantization.accuracy import Difference, Reference, typical_error, worst_errors
from kernelbay.quantization.building import Builder, Choice, Int8Forms
from kernelbay.quantization.samples import Sample
from kernelbay.quantization.survey import Product

FULL_RANGE = 127
"""The largest level of a weight."""

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 40
_SECONDS_PER_TRIAL = 0.25


class Bench(NamedTuple):
    """What all the trials of one model share. That includes packed weights, for as long as one uses them."""

    resources: Resources
    graph: Graph
    products: Sequence[Product]
    forms: Int8Forms
    reference: Reference


class Trial:
    """The model at one choice of precisions."""

    def __init__(self, bench: Bench, choice: Choice, largest_level: int = FULL_RANGE) -> None:
        builder = Builder(bench.graph, choice, bench.forms, largest_level)
        self.choice = choice
        self.graph = builder.graph
        self._reference = bench.reference
        self._runner = GraphRunner(bench.resources, self.graph)
        self._product_of = {name: product for product in bench.products for name in product.multiplying_nodes}
        self._owners = builder.owners
        self._differences: dict[int, dict[str, Difference] | None] = {}

    def is_within(self, limit: float, samples: Sequence[Sample]) -> bool:
        """Whether each output's error is at most `limit`. It stops at a sample that rules that out."""
        for sample in samples:
            differences = self._differences_on(sample)
            if differences is None or any(found.relative_distance > limit for found in differences.values()):
                return False
        # A share of changed elements may be small among all the samples, yet large among those that judge.
        held_out = [sample for sample in samples if sample.is_held_out]
        errors = [*self.worst_errors(samples).values(), *self.worst_errors(held_out).values()]
        return all(error <= limit for error in errors)

    def worst_errors(self, samples: Sequence[Sample]) -> dict[str, float]:
        by_sample = self._all_differences(samples)
        return worst_errors(by_sample) if by_sample else {info.name: inf for info in self.graph.outputs}

    def typical_error(self, samples: Sequence[Sample]) -> float:
        by_sample = self._all_differences(samples)
        return typical_error(by_sample) if by_sample else inf

    def _all_differences(self, samples: Sequence[Sample]) -> list[dict[str, Difference]] | None:
        """None if the model fails on a sample."""
        by_sample = [found for sample in samples if (found := self._differences_on(sample)) is not None]
        return by_sample if len(by_sample) == len(samples) else None

    def _differences_on(self, sample: Sample) -> dict[str, Difference] | None:
        if sample.number not in self._differences:
            outputs = self.run(sample)
            found = None if outputs is None else self._reference.differences(sample, outputs)
            self._differences[sample.number] = found
        return self._differences[sample.number]

    def run(self, sample: Sample) -> dict[str, Any] | None:
        """The outputs, or None if rounding led to an index or a size that a later node refuses."""
        try:
            return self._runner.run(sample.feeds)
        except (OutOfRangeError, ShapeError):
            return None

    def products_in_high(self, samples: Iterable[Sample]) -> set[Product]:
        """Those that got a kernel of precision "high". A backend keeps float32 where that is faster."""
        found = set()

        def watch(step: PlannedStep, _inputs: Sequence[Any], run: Callable[[], object]) -> None:
            run()
            if step.choice.chosen.precision == HIGH and (product := self._product_in(step)):
                found.add(product)

        with watched_by(watch):
            for sample in samples:
                self._differences_on(sample)
        return found

    def seconds_by_product(self, samples: Sequence[Sample]) -> dict[Product | None, float]:
        """Each product's time in a mean run, with the steps that only serve it. The rest is under None."""
        seconds: dict[Product | None, float] = defaultdict(float)

        def watch(step: PlannedStep, _inputs: Sequence[Any], run: Callable[[], object]) -> None:
            seconds[self._product_in(step)] += step.device.time(run) / len(samples)

        with watched_by(watch):
            for sample in samples:
                self.run(sample)
        return seconds

    def whole_seconds(self, samples: Sequence[Sample]) -> dict[Product | None, float]:
        """The time of a mean run, under None. It is not watched, so it runs as it will for the user."""
        start = perf_counter()
        for sample in samples:
            self.run(sample)
        return {None: (perf_counter() - start) / len(samples)}

    def _product_in(self, step: PlannedStep) -> Product | None:
        for products in (self._product_of, self._owners):
            for name in step.nodes:
                if name in products:
                    return products[name]
        return None


Seconds = Mapping[Product | None, float]


def least_seconds(trials: Sequence[Trial], measure: Callable[[Trial], Seconds]) -> list[Seconds]:
    """Each trial's best times. The trials take turns, so that a busy spell of the machine hits all alike."""
    for trial in trials:
        measure(trial)  # This plans, packs and compiles.
    best: list[dict[Product | None, float]] = [{} for _ in trials]
    deadline = perf_counter() + _SECONDS_PER_TRIAL * len(trials)
    for round_number in range(_MOST_ROUNDS):
        if round_number >= _FEWEST_ROUNDS and perf_counter() > deadline:
            break
        for trial, times in zip(trials, best):
            for key, seconds in measure(trial).items():
                times[key] = min(seconds, times.get(key, inf))
    return list(best)
