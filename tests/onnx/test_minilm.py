"""A real encoder from the Hugging Face hub, against ONNX Runtime."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import kernelbay
from hub import hub_file
from onnx_helpers import assert_agrees, padded_tokens

EXAMPLE = Path(__file__).parents[2] / "examples/semantic_search.py"


@pytest.fixture(scope="module")
def path():
    return hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def test_it_agrees_with_onnx_runtime_at_any_length(either_runtime, path):
    feeds = padded_tokens([24, 7])
    model = assert_agrees(either_runtime, path, feeds, 1e-4)
    padded = model.run(feeds)["last_hidden_state"]
    alone = model.run({name: value[1:, :7] for name, value in feeds.items()})["last_hidden_state"]
    np.testing.assert_allclose(alone[0], padded[1, :7], atol=1e-4)


def test_a_token_outside_the_vocabulary_raises(path):
    feeds = padded_tokens([4])
    feeds["input_ids"][0, 2] = 10**6
    with pytest.raises(kernelbay.OutOfRangeError, match="word_embeddings"):
        kernelbay.runtime.load(path).run(feeds)


def test_the_example_finds_the_sentence_that_answers(path, monkeypatch, capsys):
    hub_file("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    monkeypatch.setattr("sys.argv", ["semantic_search.py", "My wifi does not work"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "Restart the router" in capsys.readouterr().out.splitlines()[1]
