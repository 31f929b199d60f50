"""A saved model's streams run on its own code and packed weights."""

import numpy as np
import pytest

from kernelbay import ShapeError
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


def test_a_decoder_that_refuses_a_made_up_cache_is_saved_for_its_stream(runtime, tmp_path):
    source = decoders.with_group_query_attention()
    for declared in source.graph.input[2:]:  # The model builder leaves the head size open too.
        declared.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    model = runtime.load(source)
    model.save(tmp_path / "m.kbay")
    turns = [feeds_at(0, tokens=16), feeds_at(16)]
    stream = model.stream()
    expected = [stream.run(feeds) for feeds in turns][-1]
    assert_same(last_without_compiler(tmp_path / "m.kbay", turns), expected)
