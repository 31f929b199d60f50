"""A real convolutional network and a real decoder, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import kernelbay
from hub import hub_file
from models.networks import SMOLLM2, resnet18, smollm2
from onnx_helpers import assert_agrees, floats, peer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (3, 3, 97, 130)], ids=str)
def test_resnet18_agrees_with_onnx_runtime(shape):
    model = assert_agrees(kernelbay.runtime, resnet18(), {"pixels": floats(*shape)}, 1e-4)
    assert not model.fallbacks


# Its matrices are 576 and 1,536 deep, so with blocks of 256 some end in a block that is partly filled.
@pytest.mark.parametrize("block_size", [None, 32, 256], ids=["float32", "int4 by 32", "int4 by 256"])
def test_smollm2_agrees_with_onnx_runtime_token_by_token(tmp_path, block_size):
    path = tmp_path / "model.onnx"
    onnx.save(smollm2(block_size), path)
    model, session = kernelbay.runtime.load(path), peer(path)
    tokenizer = Tokenizer.from_file(hub_file(SMOLLM2, "tokenizer.json"))
    tokens = new_tokens = tokenizer.encode("The capital of France is").ids
    caches = {info.name: np.zeros((1, 3, 0, 64), np.float32) for info in model.inputs if "past" in info.name}
    for _ in range(4):
        mask = np.ones((1, len(tokens)), np.int64)
        feeds = {"input_ids": np.array([new_tokens]), "attention_mask": mask, **caches}
        results = model.run(feeds)
        for (name, got), expected in zip(results.items(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-3, strict=True, err_msg=name)
        caches = {name: results[name.replace("past_key_values", "present")] for name in caches}
        new_tokens = [int(results["logits"][0, -1].argmax())]
        tokens = tokens + new_tokens
    if block_size is None:  # which shows that the graph is the real model
        assert "Paris" in tokenizer.decode(tokens)
