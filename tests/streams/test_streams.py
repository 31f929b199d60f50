"""A stream gives the results of plain runs, whatever form its model's state has."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from onnx import TensorProto, helper

from graph.helpers import REFERENCE, assert_close, model_of, strict_runtime
from kernelbay import ArgumentError, OutOfRangeError, RunCancelled, Runtime, ShapeError, StreamBusyError
from kernelbay.streams.stateful import StatefulModel
from onnx_helpers import floats
from streams import decoders
from streams.decoders import KEY, POSITIONS, WORDS, PlainRuns, feeds_at

FAST = Runtime(threads=2)
STRICT = strict_runtime()
CONCAT = decoders.with_concat()
GROUP_QUERY = decoders.with_group_query_attention()
SLICED = "Concat, with a slice of the positions"
APPENDING = {
    "Concat": CONCAT,
    SLICED: decoders.with_concat(slices_positions=True),
    "Attention": decoders.with_attention(),
    "Attention, not causal": decoders.with_attention(causal=0),
    "GroupQueryAttention": GROUP_QUERY,
    "GroupQueryAttention with a window": decoders.with_group_query_attention(window=5),
}
FORMS = APPENDING | {"Concat with a window": decoders.with_concat(window=6)}


@pytest.fixture(
    params=[pytest.param(STRICT, id="strict"), pytest.param(FAST, id="fast", marks=pytest.mark.slow)]
)
def runtime(request):
    return request.param


def assert_runs_alike(stream, plain, chunks, **options):
    for tokens in chunks:
        feeds = feeds_at(stream.position, tokens, **options)
        assert_close(stream.run(feeds), plain.run(feeds))
    assert_close(stream.state(), plain.caches)


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_results_of_plain_runs_as_its_caches_double(runtime, form):
    stream = runtime.load(FORMS[form]).stream()
    assert [info.name for info in (*stream.inputs, *stream.outputs)] == [
        "input_ids",
        "attention_mask",
        "logits",
    ]
    assert_runs_alike(stream, PlainRuns(FORMS[form]), [1, 1, 1, 3, 115, *[1] * 10, 2, 120, 2, 1, 1, 1])
    assert stream.position == 258


@pytest.mark.parametrize(
    ("form", "padding"), [("Concat", slice(2)), ("Attention", slice(2)), ("GroupQueryAttention", slice(3, 5))]
)
def test_a_padded_batch(runtime, form, padding):
    stream, plain = runtime.load(FORMS[form]).stream(), PlainRuns(FORMS[form], batch=3)
    assert_runs_alike(stream, plain, [5, 1, 1, 1, 1, 1], batch=3, padding=padding)
    stream.rewind(2)
    plain.rewind(2)
    assert_runs_alike(stream, plain, [1, 1], batch=3, padding=padding)


@pytest.mark.parametrize("form", APPENDING)
def test_forks_part_ways_and_rewinding_forgets(runtime, form):
    stream, plain = runtime.load(FORMS[form]).stream(), PlainRuns(FORMS[form])
    assert_runs_alike(stream, plain, [4, 1, 1, 1, 1])
    fork, forked_plain = stream.fork(), copy.copy(plain)
    stream.rewind(3)
    plain.rewind(3)
    assert_runs_alike(stream, plain, [2, 1, 1, 1])
    assert_runs_alike(fork, forked_plain, [1, 1, 1])
    stream.rewind(stream.position)
    assert_runs_alike(stream, PlainRuns(FORMS[form]), [3, 1])
    assert_runs_alike(copy.copy(fork), copy.copy(forked_plain), [2])
    assert_runs_alike(fork, forked_plain, [1])


@pytest.mark.slow
@pytest.mark.parametrize("form", APPENDING)
def test_a_token_copies_no_cache_and_plans_nothing(form, monkeypatch):
    model, plain = FAST.load(FORMS[form]), PlainRuns(FORMS[form])
    assert_runs_alike(model.stream(), PlainRuns(FORMS[form]), [3, *[1] * 40])
    stream = model.stream()
    assert_runs_alike(stream, plain, [4])
    # Only a run whose caches all grow in place can do without this method.
    monkeypatch.setattr(StatefulModel, "_run_checked", None)
    assert_runs_alike(stream, plain, [1] * 39)
    stream.rewind(9)
    plain.rewind(9)
    assert_runs_alike(stream.fork(), plain, [1] * 5)


@pytest.mark.slow
def test_a_cache_beside_a_state_that_is_replaced():
    source = model_of(
        """g (float[n, 4] x, float[past, 4] past_rows, float[1, 4] past_sum)
            => (y, present_rows, present_sum) {
            present_rows = Concat<axis = 0>(past_rows, x)
            total = ReduceSum(present_rows, first)  present_sum = Add(total, past_sum)  y = Neg(present_sum)
        }""",
        first=[0],
    )
    stream, expected = FAST.load(source).stream(), 0
    for step in range(1, 140):
        expected -= 2 * step
        assert stream.run({"x": np.ones((2, 4), np.float32)})["y"].tolist() == [[expected] * 4]
    with pytest.raises(ArgumentError, match="the model replaces its state"):
        stream.rewind(2)


def test_a_first_run_takes_a_state_to_start_from():
    model, plain = STRICT.load(CONCAT), PlainRuns(CONCAT)
    plain.run(feeds_at(0, 4))
    stream, start = model.stream(), copy.deepcopy(plain.caches)
    assert_close(stream.run(feeds_at(4) | start), plain.run(feeds_at(4)))
    start[KEY][...] = np.nan
    assert_runs_alike(stream, plain, [1, 1])
    with pytest.raises(ArgumentError, match=f"keeps input '{KEY}' itself"):
        stream.run(feeds_at(7) | plain.caches)
    with pytest.raises(ArgumentError, match=r"keeps output 'present\.0\.key'"):
        stream.run(feeds_at(7), ["present.0.key"])


def test_a_merged_decoder_keeps_the_encoders_keys(runtime):
    source = decoders.merged()
    stream, plain = runtime.load(source).stream(), REFERENCE.load(source)
    heard = {"encoder_hidden_states": floats(2, 7, 8)}
    own, encoder = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
    state = dict.fromkeys((own, encoder), floats(2, 1, 0, 8))
    for step, tokens in enumerate([3, 1, 1, 1, 1, 1]):
        ids = {"input_ids": feeds_at(step, tokens, batch=2)["input_ids"]}
        branch = {"use_cache_branch": np.array([step > 0])}
        expected = plain.run(ids | heard | state | branch)
        state[own] = expected.pop("present.0.decoder.key")
        state[encoder] = expected.pop("present.0.encoder.key") if step == 0 else state[encoder]
        # What a later run does not need may be given or left out.
        results = stream.run(ids | (heard if step < 2 else {}) | (branch if step == 1 else {}))
        assert_close(results, {"logits": expected["logits"]})
    assert_close(stream.state(), state)
    with pytest.raises(ArgumentError, match="'use_cache_branch' must be True at position 8"):
        stream.run(ids | {"use_cache_branch": np.array([False])})


def test_an_encoders_keys_that_no_output_renews_are_fed_once():
    source = model_of(
        """g (float[1, 1, n, 8] x, float[1, 1, past, 8] past_self, float[1, 1, frames, 8] past_key_cross_0)
            => (y, present_self) {
            present_self = Concat<axis = 2>(past_self, x)
            y = Attention(present_self, past_key_cross_0, past_key_cross_0)
        }""",
        opset=23,
    )
    stream, x, keys = STRICT.load(source).stream(), floats(1, 1, 2, 8), floats(1, 1, 5, 8)
    with pytest.raises(ArgumentError, match="no feed for 'past_key_cross_0'"):
        stream.run({"x": x})
    stream.run({"x": x, "past_key_cross_0": keys})
    expected = REFERENCE.load(source).run({"x": x, "past_self": x, "past_key_cross_0": keys}, ["y"])
    assert_close(stream.run({"x": x}), expected)
    assert stream.position == 4


def test_any_output_can_feed_an_input(runtime):
    source = decoders.recurrent()
    stream, plain = runtime.load(source).stream(state={"stateN": "state"}), REFERENCE.load(source)
    for batch in (3, 1):
        state = np.zeros((2, batch, 8), np.float32)
        for step in range(5):
            chunk = {"input": floats(batch, 8) + step}
            expected = plain.run(chunk | {"state": state})
            state = expected.pop("stateN")
            assert_close(stream.fork().run(chunk), expected)
            assert_close(stream.run(chunk), expected)
        with pytest.raises(ShapeError, match=f"a batch of size {batch}"):
            stream.run({"input": floats(2, 8)})
        with pytest.raises(ArgumentError, match="the model replaces its state"):
            stream.rewind(1)
        stream.reset()


def test_a_state_as_long_as_a_feed_is_no_cache():
    source = model_of(
        "g (float[length] x, float[length] total) => (y, next) { next = Add(total, x)  y = Neg(next) }"
    )
    stream = STRICT.load(source).stream({"next": "total"})
    assert [stream.run({"x": np.ones(3, np.float32)})["y"][2] for _ in range(4)] == [-1, -2, -3, -4]


def test_an_output_that_is_also_state_is_the_callers_own():
    source = model_of(
        """g (float[n] x, float[m] past) => (y, present) {
            present = Concat<axis = 0>(past, x)  y = Identity(present)
        }"""
    )
    stream = STRICT.load(source).stream()
    for rows in range(2, 12, 2):
        y = stream.run({"x": np.ones(2, np.float32)})["y"]
        assert y.tolist() == [1] * rows
        y[...] = 7


@pytest.mark.slow
@pytest.mark.parametrize("form", ["Concat", "GroupQueryAttention"])
def test_streams_run_in_several_threads_at_once(runtime, form):
    def generate(stream, prompt):
        return [stream.run(feeds_at(stream.position, tokens))["logits"] for tokens in [prompt, *[1] * 20]]

    shared, alone = runtime.load(FORMS[form]), runtime.load(FORMS[form])
    prompts = [2, 5, 9, 120]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: generate(shared.stream(), prompt), prompts))
    np.testing.assert_equal(results, [generate(alone.stream(), prompt) for prompt in prompts])


@pytest.mark.parametrize("form", ["Concat", "Concat with a window", "GroupQueryAttention"])
def test_a_run_that_fails_or_is_interrupted_leaves_no_trace(runtime, form):
    stream, plain = runtime.load(FORMS[form]).stream(), PlainRuns(FORMS[form])
    assert_runs_alike(stream, plain, [3, 1, 1, 1, 1, 1])
    with pytest.raises(OutOfRangeError, match=f"index {WORDS} is outside"):
        stream.run(feeds_at(8) | {"input_ids": np.array([[WORDS]])})
    with pytest.raises(
        ShapeError, match=r"shape \[2, 1\], but the stream holds the state for a batch of size 1"
    ):
        stream.run(feeds_at(8, batch=2))
    with pytest.raises(ShapeError, match="'attention_mask' covers 1 positions"):
        stream.run(feeds_at(0))
    with pytest.raises(ArgumentError, match="no feed for 'attention_mask'"):
        stream.run({"input_ids": [[1]]})
    with pytest.raises(RunCancelled):
        stream.run(feeds_at(8), should_stop=lambda: True)

    for steps in count():
        asked = count()

        def interrupt(asked=asked, steps=steps):
            if next(asked) == steps:
                raise KeyboardInterrupt

        fork = stream.fork()
        try:
            fork.run(feeds_at(8, 2), should_stop=interrupt)
        except KeyboardInterrupt:
            assert fork.position == 8
            assert_runs_alike(fork, copy.copy(plain), [1])
        else:
            break
    assert steps > 5
    assert_runs_alike(stream, plain, [1, 1])


def fail_after_attention(source):
    """The model with one more input, `pick`. It is an index into the logits, and so fails a run late."""
    model = copy.deepcopy(source)
    model.graph.input.append(helper.make_tensor_value_info("pick", TensorProto.INT64, [1]))
    model.graph.node.append(helper.make_node("Gather", ["logits", "pick"], ["picked"], axis=2))
    model.graph.output.append(helper.make_empty_tensor_value_info("picked"))
    return model


@pytest.mark.parametrize("padding", [None, slice(3, 5)], ids=["not padded", "padded"])
@pytest.mark.parametrize("has_mask", [True, False], ids=["mask", "lengths"])
def test_a_run_that_writes_over_real_rows(padding, has_mask):
    source = fail_after_attention(GROUP_QUERY if has_mask else decoders.with_lengths_fed())
    stream, plain = FAST.load(source).stream(), PlainRuns(source, batch=2)

    def feeds(tokens=1, hidden=slice(0), pick=0):
        given = feeds_at(stream.position, tokens, batch=2, padding=padding) | {"pick": np.array([pick])}
        given["attention_mask"][-1, hidden] = 0
        if not has_mask:
            given["lengths"] = given.pop("attention_mask").sum(axis=1)
        return given

    def run_both(**options):
        given = feeds(**options)
        assert_close(stream.run(given), plain.run(given))

    for tokens in [5, *[1] * 6]:
        run_both(tokens=tokens)
    before = stream.state()
    with pytest.raises(OutOfRangeError):
        stream.run(feeds(hidden=slice(2), pick=WORDS))
    np.testing.assert_equal(stream.state(), before)
    run_both()
    run_both(hidden=slice(2))
    with pytest.raises(ArgumentError, match="cannot rewind 1 positions, only 0"):
        stream.rewind(1)
    run_both(hidden=slice(2))


def test_rows_that_were_padding_before_a_rewind_are_kept():
    stream = FAST.load(fail_after_attention(GROUP_QUERY)).stream()
    stream.run(feeds_at(0, 8, batch=2, padding=slice(6, 8)) | {"pick": [0]})
    stream.rewind(3)
    before = stream.state()
    with pytest.raises(OutOfRangeError):
        stream.run(feeds_at(5, batch=2, padding=slice(2)) | {"pick": [WORDS]})
    np.testing.assert_equal(stream.state(), before)


@pytest.mark.slow
def test_a_padded_batch_copies_no_cache(monkeypatch):
    stream, plain = FAST.load(GROUP_QUERY).stream(), PlainRuns(GROUP_QUERY, batch=2)
    assert_runs_alike(stream, plain, [5, *[1] * 8], batch=2, padding=slice(3, 5))
    monkeypatch.setattr(StatefulModel, "_run_checked", None)
    assert_runs_alike(stream, plain, [1] * 5, batch=2, padding=slice(3, 5))


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ("Concat", f"{POSITIONS}"),
        ("GroupQueryAttention", f"{POSITIONS}"),
        (SLICED, r"Slice \(node 'where'\).*past the end of 'positions'"),
    ],
)
def test_going_past_the_models_positions(runtime, form, fault):
    stream, plain = runtime.load(FORMS[form]).stream(), PlainRuns(FORMS[form])
    assert_runs_alike(stream, plain, [POSITIONS - 5, 1, 1, 1, 1, 1])
    with pytest.raises(OutOfRangeError, match=rf"{fault}.*stays at position {POSITIONS}.*model's positions"):
        stream.run(feeds_at(POSITIONS))
    stream.rewind(1)
    plain.rewind(1)
    with pytest.raises(OutOfRangeError, match=f"stays at position {POSITIONS - 1}"):
        stream.run(feeds_at(POSITIONS - 1, 3))
    assert_runs_alike(stream, plain, [1])


def test_rewinding_too_far():
    stream = STRICT.load(FORMS["Concat with a window"]).stream()
    stream.run(feeds_at(0, 5))
    with pytest.raises(ArgumentError, match="cannot rewind 6 positions: the stream has run only 5"):
        stream.rewind(6)
    for wrong in (-1, 1.0, None, True):
        with pytest.raises(ArgumentError, match="takes a number of positions"):
            stream.rewind(wrong)
    stream.rewind(np.int64(1))
    stream.run(feeds_at(4, 3))  # The window drops a row.
    with pytest.raises(ArgumentError, match="cannot rewind 1 positions, only 0"):
        stream.rewind(1)
    assert stream.position == 7


def test_a_second_thread_is_refused():
    stream, plain = STRICT.load(CONCAT).stream(), PlainRuns(CONCAT)
    is_inside, may_go_on = threading.Event(), threading.Event()

    def wait():
        is_inside.set()
        return not may_go_on.wait(60)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(stream.run, feeds_at(0, 3), should_stop=wait)
        is_inside.wait(60)
        try:
            for use in (lambda: stream.run(feeds_at(0)), stream.reset, stream.fork, lambda: stream.rewind(0)):
                with pytest.raises(StreamBusyError, match="another thread"):
                    use()
        finally:
            may_go_on.set()
        assert_close(running.result(), plain.run(feeds_at(0, 3)))
    assert_runs_alike(stream, plain, [1])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, r"has no state.*state=\{'stateN': 'state'\}"),
        ({}, "takes a dict"),
        (["state"], "takes a dict"),
        ({"state": "stateN"}, "has no output 'state'.*did you mean 'stateN'"),
        ({"stateN": "past"}, "has no input 'past'"),
        ({"stateN": "state", "output": "state"}, "from both"),
    ],
)
def test_a_state_that_the_model_does_not_have(state, message):
    with pytest.raises(ArgumentError, match=message):
        STRICT.load(decoders.recurrent()).stream(state)


def test_an_output_that_does_not_fit_its_input():
    stream = STRICT.load(decoders.recurrent()).stream({"output": "state"})
    with pytest.raises(ShapeError, match=r"'output' is float32\[1,8\], so it cannot feed input 'state'"):
        stream.run({"input": floats(1, 8)})
    assert stream.position == 0 and not stream.state()
