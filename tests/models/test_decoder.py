"""SmolLM2 as ONNX Runtime's model builder writes it, with GroupQueryAttention and 4-bit weights."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import snapshot_download

import kernelbay
from onnx_helpers import peer

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_it_agrees_with_onnx_runtime_token_by_token(tmp_path, precision):
    source = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors", "merges.txt"]
    )
    builder = Path(find_spec("onnxruntime_genai").origin).with_name("models") / "builder.py"
    options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([sys.executable, builder, "-i", source, "-o", ".", *options], cwd=tmp_path, check=True)
    proto = onnx.load(tmp_path / "model.onnx")
    for attribute in (a for node in proto.graph.node for a in node.attribute if a.name == "accuracy_level"):
        attribute.i = 1  # Runs that round their activations to int8 drift too far apart to be compared so.
    model, session = kernelbay.runtime.load(proto), peer(proto)
    caches = {info.name: np.zeros((1, 3, 0, 64), np.float32) for info in model.inputs if "past" in info.name}
    ids = np.array([[504, 3575, 282, 4649, 314]])
    for length in range(5, 9):
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), **caches}
        results = model.run(feeds)
        for got, expected in zip(results.values(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-3, strict=True)
        caches = {name: results[name.replace("past_key_values", "present")] for name in caches}
        ids = results["logits"][:, -1:].argmax(-1)
