"""A saved model's streams run on its own code and packed weights."""

import numpy as np
import pytest

from kernelbay import ModelError, ShapeError
from kernelbay.streams.stateful import StatefulModel
from onnx_helpers import floats
from saved_helpers import assert_same, in_new_process, with_weights
from streams import decoders
from streams.decoders import KEY, KEY_HEADS, SIZE, VALUE, feeds_at

pytestmark = pytest.mark.slow


def last_without_compiler(path, turns, state=None):
    """The outputs of a stream's last turn, in a process that has neither numba nor onnx."""
    for number, feeds in enumerate(turns):
        np.savez(path.parent / f"{number}.npz", **feeds)
    script = f"""
    stream = kernelbay.Runtime(threads=2).load_saved({path.name!r}).stream({state!r})
    for number in range({len(turns)}):
        outputs = stream.run(dict(np.load(f"{{number}}.npz")))
    np.savez("outputs.npz", **outputs)
    """
    in_new_process(script, path.parent, ("numba", "onnx"), KERNELBAY_CACHE_DIR=path / "cache")
    return dict(np.load(path.parent / "outputs.npz"))


PROMPT = feeds_at(0, tokens=5)
NO_PAST = dict.fromkeys((KEY, VALUE), np.zeros((1, KEY_HEADS, 0, SIZE), np.float32))


@pytest.mark.parametrize(
    ("make", "saved_for"),
    [(decoders.with_group_query_attention, PROMPT), (decoders.with_concat, PROMPT | NO_PAST)],
    ids=["a stream's feeds", "a plain run's feeds"],
)
def test_a_decoder_saved_for_its_prompt_generates_with_no_compiler(runtime, tmp_path, make, saved_for):
    model = runtime.load(make())
    model.save(tmp_path / "m.kbay", saved_for)
    turns = [PROMPT, *(feeds_at(position) for position in range(5, 150))]
    stream = model.stream()
    expected = [stream.run(feeds) for feeds in turns][-1]
    assert_same(last_without_compiler(tmp_path / "m.kbay", turns), expected)


def test_a_state_that_was_named_by_hand_is_saved_for_too(runtime, tmp_path):
    text = """g (float[1, 16] x, float[1, 16] memory) => (float[1, 16] y, float[1, 16] next) {
        mixed = MatMul(memory, w)  next = Add(mixed, x)  y = Relu(next)
    }"""
    model = runtime.load(with_weights(text, w=(16, 16)))
    state = {"next": "memory"}
    stream = model.stream(state)
    turns = [{"x": floats(1, 16)} for _ in range(3)]
    expected = [stream.run(feeds) for feeds in turns][-1]
    model.save(tmp_path / "m.kbay", turns[0])
    assert stream.position == 3
    assert_same(last_without_compiler(tmp_path / "m.kbay", turns, state), expected)
    with pytest.raises(ShapeError, match="input 'x'"):
        model.save(tmp_path / "m.kbay", {"x": floats(1, 17)})


def test_a_decoder_that_is_saved_without_feeds_streams_with_no_compiler(runtime, tmp_path):
    model = runtime.load(decoders.with_group_query_attention())
    model.save(tmp_path / "m.kbay")
    turns = [feeds_at(0, tokens=16), feeds_at(16)]
    stream = model.stream()
    expected = [stream.run(feeds) for feeds in turns][-1]
    assert_same(last_without_compiler(tmp_path / "m.kbay", turns), expected)


@pytest.mark.parametrize(
    ("make", "state", "feeds_of"),
    [
        (decoders.with_group_query_attention, None, feeds_at),
        (decoders.recurrent, {"stateN": "state"}, lambda position: {"input": floats(1, 8)}),
    ],
    ids=["caches", "a state of one shape"],
)
def test_its_streams_take_shortcuts_and_still_watch_the_file(
    runtime, tmp_path, monkeypatch, make, state, feeds_of
):
    path = tmp_path / "m.kbay"
    model = runtime.load(make())
    plain = model.stream(state)
    model.save(path, feeds_of(0))
    stream = runtime.load_saved(path).stream(state)
    for position in range(8):
        feeds = feeds_of(position)
        assert_same(stream.run(feeds), plain.run(feeds))
    monkeypatch.delattr(StatefulModel, "_run_checked")
    feeds = feeds_of(8)
    assert_same(stream.run(feeds), plain.run(feeds))
    path.write_bytes(b"")
    with pytest.raises(ModelError, match="was overwritten"):
        stream.run(feeds_of(9))


def test_warming_a_decoder_compiles_for_its_streams_too(tmp_path):
    (tmp_path / "m.onnx").write_bytes(decoders.with_group_query_attention().SerializeToString())
    environment = {"KERNELBAY_CACHE_DIR": tmp_path / "cache"}
    warm = "from kernelbay.cli import main; sys.argv = 'kernelbay warm m.onnx --threads 2'.split(); main()"
    assert "Ran 1 shape" in in_new_process(warm, tmp_path, **environment)
    generate = """
    stream = kernelbay.Runtime(threads=2).load("m.onnx").stream()
    for length, tokens in [(16, 16), *((length, 1) for length in range(17, 40))]:
        stream.run({"input_ids": np.ones((1, tokens), int), "attention_mask": np.ones((1, length), int)})
    print("numba" in sys.modules)
    """
    assert in_new_process(generate, tmp_path, **environment) == "False\n"
