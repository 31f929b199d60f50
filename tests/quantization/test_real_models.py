"""Models on the real kernels.

The clock is the one by which narrower arithmetic always wins. By the real one, some processors gain nothing
from integers, and the model would stay in float32 with no error to check.
"""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from hub import hub_file
from kernelbay import Runtime
from models.networks import resnet18
from onnx_helpers import floats
from saved_helpers import assert_same, run_without_compiler, with_weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("seconds")]


def check_on_fresh_inputs(model, samples, tolerance):
    small = model.quantize(samples[:18], tolerance=tolerance)
    assert 0 < small.quantization.error <= tolerance
    for feeds in samples[18:]:
        (ours,), (right,) = small.run(feeds).values(), model.run(feeds).values()
        assert np.linalg.norm(ours - right) <= 1.25 * tolerance * np.linalg.norm(right)
    return small


def test_minilm_on_sentences_of_many_lengths():
    tokenizer = Tokenizer.from_file(str(hub_file("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    tokenizer.no_padding()
    licence = (Path(__file__).parents[2] / "LICENSE").read_text("utf-8")
    samples = []
    for paragraph in [text for text in licence.split("\n\n") if len(text) > 150][:24]:
        ids = np.array([tokenizer.encode(paragraph[:240]).ids])
        samples.append({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
    model = Runtime(threads=1).load(hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    check_on_fresh_inputs(model, samples, tolerance=0.02)


def test_resnet18_on_parts_of_photographs(tmp_path):
    random = np.random.default_rng(0)
    photographs = load_sample_images().images
    samples = []
    for number in range(24):
        top, left = random.integers(200), random.integers(400)
        crop = photographs[number % 2][top : top + 224 : 2, left : left + 224 : 2]
        samples.append({"pixels": ((crop.transpose(2, 0, 1)[None] / 255 - 0.45) / 0.225).astype(np.float32)})
    runtime = Runtime(threads=1, fallback="raise")
    small = check_on_fresh_inputs(runtime.load(resnet18()), samples, tolerance=0.1)

    small.save(tmp_path / "small.kbay", samples[0])
    saved = runtime.load_saved(tmp_path / "small.kbay")
    assert np.array_equal(saved.run(samples[1])["logits"], small.run(samples[1])["logits"])
    assert saved.quantization == small.quantization


@pytest.mark.filterwarnings("error")
def test_a_saved_model_keeps_its_quantisation_and_the_report(tmp_path):
    runtime = Runtime(threads=2)
    text = "g (float[n, 512] x) => (float[n, 512] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }"
    model = runtime.load(with_weights(text, w=(512, 512), v=(512, 512)))
    small = model.quantize([{"x": floats(128, 512)} for _ in range(6)], tolerance=0.1)
    assert [step.precision for step in small.quantization.steps] == ["int8", "int8"]
    saved_for, other = {"x": floats(128, 512)}, {"x": floats(70, 512)}
    small.save(tmp_path / "m.kbay", saved_for)
    loaded = runtime.load_saved(tmp_path / "m.kbay")
    assert loaded.quantization == small.quantization
    assert_same(run_without_compiler(tmp_path / "m.kbay", saved_for), small.run(saved_for))
    assert_same(loaded.run(other), small.run(other))
