"""Choosing each product's precision.

Products are lowered in three passes: to "high", to int8, and to int8 by Winograd's algorithm. A pass lowers
all that gain by it, if the error allows. Otherwise it measures the error that each causes alone, ranks them
by that for the time saved, and bisects for the longest run of the best that stays within the limit. The
errors of single steps only rank them: whatever is chosen has been run as a whole on every sample.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from kernelbay.ops.precision import HIGH
from kernelbay.quantization.building import WINOGRAD, Choice
from kernelbay.quantization.counting import WorkCounter
from kernelbay.quantization.report import INT8
from kernelbay.quantization.samples import Sample
from kernelbay.quantization.survey import Product
from kernelbay.quantization.trials import FULL_RANGE, Bench, Seconds, Trial, least_seconds

# Without VNNI, x86 multiplies bytes quickly and exactly only by weights up to this level.
_HALF_RANGE = 64
# Half the range doubles the weights' error, so it must bring int8's time down to this share.
_WORTH_HALF_RANGE = 0.85
# A backend has already judged that "high" is faster, so only a clear loss overrules it.
_CLEARLY_SLOWER = 1.1
# Of two choices whose times are closer than this, the more accurate is taken.
_WORTH_MORE_ERROR = 0.98
# Winograd's larger weights slow other steps too. So it must bring a step's time down to this share.
_WORTH_WINOGRAD = 0.9
_BISECTED_SHARE = 0.8
_HARDLY_MORE = 1.05
_MOST_LATE_ADDITIONS = 4
_TIMED_SIZES = 3
# One product's error is measured on as many samples as take this long, within the two bounds.
_SECONDS_PER_PROBE = 0.05
_FEWEST_PROBE_SAMPLES = 2
_MOST_PROBE_SAMPLES = 16


class Outcome(NamedTuple):
    trial: Trial
    seconds: float
    float32_seconds: float
    product_seconds: Seconds
    float32_product_seconds: Seconds
    product_errors: Mapping[Product, float]
    """For each product that was lowered, the error that it causes alone."""
    was_limited: bool
    """Whether the limit kept any product from a faster precision."""


class Search:
    """Finds the fastest choice whose error is at most `limit` on all the samples."""

    def __init__(self, bench: Bench, samples: Sequence[Sample], limit: float, counter: WorkCounter) -> None:
        self._bench = bench
        # The samples that were held out are the likeliest to fail a trial, which then ends early.
        self._samples = sorted(samples, key=lambda sample: not sample.is_held_out)
        self._timed_samples = _representatives(samples, bench.products)
        self._limit = limit
        self._counter = counter
        self._largest_level = FULL_RANGE
        self._probe_samples = _FEWEST_PROBE_SAMPLES
        self._errors_alone: dict[tuple[Product, str], float] = {}
        self._was_limited = False

    def run(self) -> Outcome:
        products = self._bench.products
        # These trials live to the end, and so keep the packed weights that all the others use.
        float32 = self._trial({})
        all_high = self._trial(dict.fromkeys(products, HIGH))
        has_high = all_high.products_in_high(self._samples)
        self._counter.advance()
        int8_choice = {product: INT8 for product in products if product.has_int8_form}
        full_range = self._trial(int8_choice)
        half_range = Trial(self._bench, int8_choice, _HALF_RANGE)
        float32_seconds, high_seconds, int8_seconds, half_range_seconds = self._product_seconds(
            [float32, all_high, full_range, half_range]
        )
        if _total(half_range_seconds, int8_choice) < _WORTH_HALF_RANGE * _total(int8_seconds, int8_choice):
            self._largest_level = _HALF_RANGE
            int8_seconds = half_range_seconds
        affordable = int(_SECONDS_PER_PROBE / max(sum(float32_seconds.values()), 1e-6))
        self._probe_samples = min(max(affordable, _FEWEST_PROBE_SAMPLES), _MOST_PROBE_SAMPLES)

        high_savings = {
            product: float32_seconds[product] - high_seconds[product]
            for product in products
            if product in has_high and high_seconds[product] < _CLEARLY_SLOWER * float32_seconds[product]
        }
        in_high = self._lowered(float32, HIGH, high_savings)
        int8_savings = {}
        for product in int8_choice:
            before = high_seconds[product] if product in in_high.choice else float32_seconds[product]
            if int8_seconds[product] < before:
                int8_savings[product] = before - int8_seconds[product]
        mixed = self._lowered(in_high, INT8, int8_savings)

        # A product's time in int8 depends on its neighbours, since bytes pass between two for nothing. So
        # some may lose among floats, and one that loses alone may be worth having to keep a run unbroken.
        pruned = self._trial(self._without_losers(mixed, in_high))
        unbroken = self._trial({**in_high.choice, **int8_choice})
        finalists = [float32]
        for trial in (in_high, pruned, mixed, unbroken):
            is_new = all(trial.choice != finalist.choice for finalist in finalists)
            if is_new and self._passes(trial, self._limit):
                finalists.append(trial)
        winner, _ = self._fastest(finalists)
        return self._outcome([float32, winner, self._with_winograd(winner)])

    def _trial(self, choice: Choice) -> Trial:
        return Trial(self._bench, choice, self._largest_level)

    def _passes(self, trial: Trial, limit: float) -> bool:
        passes = trial.is_within(limit, self._samples)
        self._counter.advance()
        return passes

    def _product_seconds(self, trials: Sequence[Trial]) -> list[Seconds]:
        measured = least_seconds(trials, lambda trial: trial.seconds_by_product(self._timed_samples))
        self._counter.advance()
        return [
            _pooled(seconds, trial.choice, self._bench.products) for trial, seconds in zip(trials, measured)
        ]

    def _lowered(self, start: Trial, precision: str, savings: Mapping[Product, float]) -> Trial:
        """`start`, with as much of these savings as the limit allows."""

        def with_lowered(products: Sequence[Product]) -> Trial:
            return self._trial({**start.choice, **dict.fromkeys(products, precision)})

        if not savings:
            return start
        everything = with_lowered(list(savings))
        if self._passes(everything, self._limit):
            return everything
        self._was_limited = True
        limit = self._limit_for_bisecting(start)
        errors = self._errors_of(dict.fromkeys(savings, precision))
        # Independent errors add up in their squares.
        ranked = [product for product in savings if errors[product] <= limit and savings[product] > 0]
        ranked.sort(key=lambda product: (errors[product] ** 2 / savings[product], -savings[product]))

        best = start
        passing, failing = 0, len(ranked) + 1
        while failing - passing > 1:
            middle = (passing + failing) // 2
            trial = with_lowered(ranked[:middle])
            if self._passes(trial, limit):
                best, passing = trial, middle
            else:
                failing = middle

        # The product that did not fit may have left room for smaller errors.
        chosen = ranked[:passing]
        for product in sorted(ranked[failing:], key=errors.__getitem__)[:_MOST_LATE_ADDITIONS]:
            trial = with_lowered([*chosen, product])
            if not self._passes(trial, limit):
                break
            best = trial
            chosen.append(product)
        return best

    def _limit_for_bisecting(self, start: Trial) -> float:
        """Bisecting ends right at its limit on these very samples, and other inputs would then exceed it.

        So it leaves a reserve. If `start` has used that already, only what hardly adds to its error may join.
        """
        error_so_far = max(start.worst_errors(self._samples).values(), default=0.0) if start.choice else 0.0
        return min(max(_BISECTED_SHARE * self._limit, _HARDLY_MORE * error_so_far), self._limit)

    def _errors_of(self, choice: Choice) -> dict[Product, float]:
        """The error that each product causes at its precision, when all the others are in float32."""
        unknown = [key for key in choice.items() if key not in self._errors_alone]
        self._counter.expect(len(unknown))
        for product, precision in unknown:
            samples = sorted(product.samples, key=lambda sample: sample.is_held_out)[: self._probe_samples]
            self._errors_alone[product, precision] = self._trial({product: precision}).typical_error(samples)
            self._counter.advance()
        return {product: self._errors_alone[product, precision] for product, precision in choice.items()}

    def _without_losers(self, mixed: Trial, fallback: Trial) -> Choice:
        """The mixed choice, without the int8 products that are slower there than they are in `fallback`."""
        if mixed is fallback:
            return mixed.choice
        mixed_seconds, fallback_seconds = self._product_seconds([mixed, fallback])
        winners = {
            product: INT8
            for product, precision in mixed.choice.items()
            if precision == INT8 and mixed_seconds[product] < fallback_seconds[product]
        }
        return {**fallback.choice, **winners}

    def _with_winograd(self, start: Trial) -> Trial:
        in_int8 = [product for product, precision in start.choice.items() if precision == INT8]
        suited = [product for product in in_int8 if product.layers[0].suits_winograd]
        if not suited:
            return start
        everywhere = self._trial({**start.choice, **dict.fromkeys(suited, WINOGRAD)})
        direct, transformed = self._product_seconds([start, everywhere])
        savings = {
            product: direct[product] - transformed[product]
            for product in suited
            if transformed[product] < _WORTH_WINOGRAD * direct[product]
        }
        return self._lowered(start, WINOGRAD, savings)

    def _fastest(self, finalists: Sequence[Trial]) -> tuple[Trial, dict[Trial, float]]:
        """The winner among trials that come with the most accurate first, and the time of each."""
        distinct = list(dict.fromkeys(finalists))
        measured = least_seconds(distinct, lambda trial: trial.whole_seconds(self._timed_samples))
        seconds = {trial: times[None] for trial, times in zip(distinct, measured)}
        winner = distinct[0]
        for trial in distinct[1:]:
            if seconds[trial] < _WORTH_MORE_ERROR * seconds[winner]:
                winner = trial
        return winner, seconds

    def _outcome(self, finalists: Sequence[Trial]) -> Outcome:
        """The first of the finalists is the float32 model."""
        float32 = finalists[0]
        winner, seconds = self._fastest(finalists)
        by_product = self._product_seconds(list(dict.fromkeys([float32, winner])))
        return Outcome(
            trial=winner,
            seconds=seconds[winner],
            float32_seconds=seconds[float32],
            product_seconds=by_product[-1],
            float32_product_seconds=by_product[0],
            product_errors=self._errors_of(winner.choice),
            was_limited=self._was_limited,
        )


def _total(seconds: Seconds, choice: Choice) -> float:
    return sum(seconds[product] for product in choice)


def _pooled(seconds: Seconds, choice: Choice, products: Sequence[Product]) -> Seconds:
    """The times, with a median for like products at one precision, so that noise does not part them."""
    alike: dict[Hashable, list[Product]] = defaultdict(list)
    for product in products:
        reached_by = tuple(sample.number for sample in product.samples)
        alike[product.kind, reached_by, choice.get(product)].append(product)
    pooled: dict[Product | None, float] = {None: seconds.get(None, 0.0)}
    for group in alike.values():
        pooled.update(dict.fromkeys(group, median(seconds.get(product, 0.0) for product in group)))
    return pooled


def _representatives(samples: Sequence[Sample], products: Sequence[Product]) -> list[Sample]:
    """A few samples to time: of the sizes that there are, and enough to reach every product."""

    def size(sample: Sample) -> int:
        return sum(getattr(feed, "size", 0) for feed in sample.feeds.values())

    by_size = sorted(samples, key=size)
    middles = [by_size[(2 * part + 1) * len(by_size) // (2 * _TIMED_SIZES)] for part in range(_TIMED_SIZES)]
    chosen = {sample.number: sample for sample in {size(sample): sample for sample in middles}.values()}
    for product in products:
        if not any(sample.number in chosen for sample in product.samples):
            chosen[product.samples[0].number] = product.samples[0]
    return list(chosen.values())
