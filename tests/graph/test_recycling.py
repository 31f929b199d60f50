"""A plan with many large results reuses their memory, but only once nothing refers to it."""

import weakref

import numpy as np

from graph.helpers import REFERENCE, model_of
from kernelbay import Runtime

NAMES = [f"y{number}" for number in range(8)]
SIZE = 70_000


def scaler(runtime=REFERENCE):
    body = " ".join(f"{name} = Mul(x, c{name})" for name in NAMES)
    factors = {f"c{name}": np.float32(number + 2) for number, name in enumerate(NAMES)}
    return runtime.load(model_of(f"g (float[n] x) => ({', '.join(NAMES)}) {{ {body} }}", **factors))


def run(model, value, size=SIZE):
    return model.run({"x": np.full(size, value, np.float32)})


def addresses(results):
    return {result.ctypes.data for result in results.values()}


def test_a_slightly_longer_run_takes_the_memory_of_dropped_results():
    model = scaler()
    first = addresses(run(model, 1))
    assert addresses(run(model, 2, SIZE + 1)) == first


def test_a_plan_that_is_patched_for_each_new_length_reuses_memory_too():
    model = scaler(Runtime(threads=2))
    first = addresses(run(model, 1))
    for growth in range(1, 12):
        results = run(model, growth, SIZE + growth)
        assert addresses(results) == first
        np.testing.assert_array_equal(results["y1"], np.full(SIZE + growth, 3 * growth))
        del results


def test_results_and_their_views_are_never_overwritten():
    model = scaler()
    results = run(model, 1)
    kept = [results["y0"], results["y1"][5:].reshape(-1, 5).T, np.asarray(memoryview(results["y2"]))]
    kept.append(np.from_dlpack(results["y3"]))
    del results
    for value in (2, 3):
        run(model, value)
    del model
    assert [set(np.unique(array)) for array in kept] == [{2}, {3}, {4}, {5}]
    assert kept[0].flags.writeable


def test_no_more_than_one_run_of_spare_memory_is_kept_and_it_goes_with_the_model(monkeypatch):
    blocks = []

    def watched_memory(shape, dtype):
        block = np.empty(shape, dtype)
        blocks.append(weakref.ref(block))
        return block

    monkeypatch.setattr("kernelbay.execution.recycling.weight_memory", watched_memory)
    model = scaler()
    runs = [run(model, value) for value in range(3)]
    survivor = runs[0].pop("y0")
    del runs
    assert sum(block() is not None for block in blocks) == len(NAMES) + 1
    del model
    assert sum(block() is not None for block in blocks) == 1
    assert not survivor.any()
