"""Tuning groups, on a clock that only the toy compiler moves."""

import numpy as np
import pytest

from groups.toy import Toy, steps_of
from kernelbay.devices.device import HOST
from kernelbay.tuning import timing
from onnx_helpers import parse

pytestmark = pytest.mark.filterwarnings("error")

SOURCE = parse("g (float[n] x) => (float[n] y) { [first] r = Relu(x)  [second] y = Add(r, x) }")
SHORT = {"x": np.array([1, -2], np.float32)}
LONG = {"x": np.arange(100, dtype=np.float32)}
ON_TOY = [("toy", "first", "second")]


@pytest.fixture
def timed(monkeypatch):
    """Gives a compiler whose function takes `seconds(x)`. All else takes a second."""
    spent = []

    def time(work):
        spent.clear()
        work()
        return sum(spent) or 1.0

    def toy(seconds, **options):
        def wrap(function):
            def run(*inputs):
                spent.append(seconds(*inputs))
                return function(*inputs)

            return run

        return Toy(wrap=wrap, **options)

    monkeypatch.setattr(HOST, "time", time)
    monkeypatch.setattr(timing, "_wait_for_idle_threads", lambda: None)
    return toy


def is_on_toy(model, feeds):
    for _ in range(3):
        np.testing.assert_array_equal(model.run(feeds)["y"], np.maximum(feeds["x"], 0) + feeds["x"])
    return steps_of(model.explain(feeds)) == ON_TOY


@pytest.mark.parametrize("preferred", [True, False])
def test_the_faster_side_wins_at_each_size_and_in_later_processes(start, timed, preferred):
    toy = timed(lambda x: 0.5 if x.size < 10 else 2.0, preferred=preferred)
    model = start(toy=toy).load(SOURCE)
    assert is_on_toy(model, SHORT) == preferred
    [step] = model.tune(SHORT).steps
    assert step.choice.source == "stored record"
    assert [found.seconds for found in step.choice.candidates] == [0.5, 1.0]
    assert "slower: 2.00× the time" in model.tune(LONG).notes[0]
    for same in (model, start(toy=toy).load(SOURCE)):
        assert is_on_toy(same, SHORT)
        assert not is_on_toy(same, LONG)
        assert is_on_toy(same, {"x": LONG["x"][:20]}) == preferred


def test_a_compiler_that_has_lost_is_not_asked_again(start, timed):
    start(toy=timed(lambda x: 2.0, preferred=False)).load(SOURCE).tune(SHORT)
    toy = Toy(preferred=False)
    assert not is_on_toy(start(toy=toy).load(SOURCE), SHORT)
    assert toy.questions == 0


def test_a_new_tuning_overturns_an_old_one(start, timed):
    start(toy=timed(lambda x: 0.5, preferred=False)).load(SOURCE).tune(SHORT)
    model = start(toy=timed(lambda x: 2.0, preferred=False)).load(SOURCE)
    assert is_on_toy(model, SHORT)
    model.tune(SHORT)
    assert not is_on_toy(model, SHORT)


def test_a_runtime_that_tunes_does_it_on_the_first_run(start, timed):
    assert is_on_toy(start(toy=timed(lambda x: 0.5, preferred=False), tune=True).load(SOURCE), SHORT)


def test_a_saved_model_keeps_the_verdict(start, timed, tmp_path):
    model = start(toy=timed(lambda x: 0.5, preferred=False), other=Toy([], preferred=False)).load(SOURCE)
    model.tune(SHORT)
    model.save(tmp_path / "model.kbay", SHORT)
    elsewhere = start(toy=Toy(preferred=False)).replace(cache_dir=tmp_path / "empty")
    saved = elsewhere.load_saved(tmp_path / "model.kbay")
    assert is_on_toy(saved, SHORT)
    assert not is_on_toy(saved, LONG)


def test_pins_outrank_a_tuning(start, timed, tmp_path):
    start().load(SOURCE).save_pins(tmp_path / "pins.json", SHORT)
    runtime = start(toy=timed(lambda x: 0.5, preferred=False))
    runtime.load(SOURCE).tune(SHORT)
    pinned = runtime.load(SOURCE, pins=tmp_path / "pins.json")
    pinned.tune(SHORT)
    assert not is_on_toy(pinned, SHORT)


def writing_to_its_input(function):
    def run(x):
        results = function(x)
        x += 1
        return results

    return run


def right_only_at_first(function):
    errors = iter([0])
    return lambda x: [function(x)[0] + next(errors, 1)]


def reusing_its_result(function):
    buffer = np.empty(2, np.float32)

    def run(x):
        buffer[:] = function(x)[0]
        return [buffer]

    return run


@pytest.mark.parametrize(
    ("wrap", "reason"),
    [
        (lambda function: lambda x: [function(x)[0] * 1.01], "gave 'y' off by 1.0e-02"),
        (lambda function: lambda x: [function(x)[0] * np.nan], "gave 'y' off by"),
        (lambda function: lambda x: [function(x)[0].astype(float)], "gave 'y' as float64[2]"),
        (lambda function: lambda x: [function(x)[0][:1]], "gave 'y' as float32[1]"),
        (lambda function: lambda x: 1 / 0, "raised ZeroDivisionError"),
        (lambda function: 1 / 0, "failed to compile it: ZeroDivisionError"),
        (writing_to_its_input, "changed its input 'x'"),
        (right_only_at_first, "gave 'y' off by"),
        (reusing_its_result, "gave 'y' in the memory of an earlier run"),
    ],
)
def test_a_wrong_group_is_ruled_out_at_every_size(start, timed, wrap, reason):
    model = start(toy=Toy(wrap=wrap)).load(SOURCE)
    assert reason in str(model.tune(SHORT))
    assert SHORT["x"].tolist() == [1, -2]
    for same in (model, start(toy=Toy(wrap=wrap)).load(SOURCE)):
        assert not is_on_toy(same, SHORT)
        assert not is_on_toy(same, LONG)


def test_a_group_is_timed_against_the_plan_around_an_unknown_operator(start, timed):
    source = parse("g (float[n] x) => (y) { [first] r = Relu(x)  [custom] y = local.Twice(r) }")
    # The compiler is quick on the whole model, whose input has a negative element.
    model = start(toy=timed(lambda x: 0.5 if x.min() < 0 else 2.0, preferred=False)).load(source)
    assert steps_of(model.explain(SHORT)) == [("ref", "first"), ("toy", "custom")]
    assert steps_of(model.tune(SHORT)) == [("toy", "first", "custom")]
    assert model.run(SHORT)["y"].tolist() == [2, 0]
