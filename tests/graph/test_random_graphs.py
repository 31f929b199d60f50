"""Random graphs against the plain reference. A failure's seed is in the name of its test."""

import random

import numpy as np
import pytest

from graph.generator import FLOATS, random_model
from graph.helpers import assert_matches_reference, strict_runtime
from kernelbay import Runtime
from kernelbay.planning.pins import pins_of

STRICT, COMPILED = strict_runtime(), Runtime(backends=["numba"], threads=2)


def check(runtime, seed, **options):
    source, feed_sets = random_model(seed, **options)
    model, draw = runtime.load(source), random.Random(seed)
    if draw.random() < 0.25:
        model = runtime.load(source, disable=draw.sample(model.rules, draw.randint(1, 12)))
        return [assert_matches_reference(model, feeds) for feeds in feed_sets]
    fed = [{name: x.copy() for name, x in feeds.items()} for feeds in feed_sets]
    results = [assert_matches_reference(model, feeds) for feeds in feed_sets]
    np.testing.assert_equal(feed_sets, fed)

    # The last answer comes again, bit for bit: after the caller's changes, with no history, and from pins.
    last, feeds = {name: y.tobytes() for name, y in results[-1].items()}, feed_sets[-1]
    for y in results[-1].values():
        y[...] = 1
    # A loop's body may have another plan on each turn, and a pin holds for all of them.
    pins = pins_of(step for step in model.explain(feeds).steps if not step.is_nested)
    for other in (model, runtime.load(source), runtime.load(source, pins=pins)):
        assert {name: y.tobytes() for name, y in other.run(feeds).items()} == last
    assert pins_of(step for step in other.explain(feeds).steps if not step.is_nested) == pins


@pytest.mark.parametrize("seed", range(60))
def test_on_kernels_that_check_their_contract(seed):
    check(STRICT, seed)


@pytest.mark.parametrize("seed", range(4))
def test_on_compiled_kernels(seed):
    check(COMPILED, seed, dtypes=FLOATS[:1], most_steps=10)


@pytest.mark.slow
@pytest.mark.parametrize("hundred", range(1, 21))
def test_many_more(hundred):
    for seed in range(100 * hundred, 100 * hundred + 100):
        print("seed", seed)
        check(COMPILED if seed % 5 == 0 else STRICT, seed)
