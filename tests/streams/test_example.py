"""examples/generate_text.py, on a tiny folder of the form that the model builder writes."""

import json
import runpy
import sys
from pathlib import Path

import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from streams import decoders

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "generate_text.py"


@pytest.fixture
def folder(tmp_path):
    onnx.save(decoders.with_group_query_attention(), tmp_path / "tiny.onnx")
    config = {"context_length": 40, "eos_token_id": [98, 99], "decoder": {"filename": "tiny.onnx"}}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": config}))
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(decoders.WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": "w1"}}))
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }} {{ messages[0].content }} w2")
    return tmp_path


def test_it_samples_until_the_context_is_full(folder, monkeypatch, capsys):
    def answer(*options):
        monkeypatch.setattr(sys, "argv", ["generate_text.py", "w5 w6", "--model", str(folder), *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        text, speed = capsys.readouterr().out.splitlines()
        assert len(text.split()) == 36 and speed.startswith("36 tokens, ") and speed.endswith("a second")
        return text

    sampled = answer("--temperature", "2", "--seed", "1")
    assert sampled == answer("--temperature", "2", "--seed", "1") != answer()
