"""MiniLM after ONNX Runtime's transformer optimiser, which needs torch."""

import pytest

import kernelbay
from hub import hub_file
from onnx_helpers import assert_agrees, padded_tokens

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("raw_mask", [True, False])
def test_it_agrees_with_onnx_runtime(tmp_path, raw_mask):
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.use_raw_attention_mask(raw_mask)
    plain = hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimised = optimize_model(plain, "bert", 12, 384, options)
    present = {node.op_type for node in optimised.model.graph.node}
    assert present >= {"Attention", "SkipLayerNormalization", "EmbedLayerNormalization", "BiasGelu"}
    optimised.save_model_to_file(path := str(tmp_path / "optimised.onnx"))
    assert_agrees(kernelbay.runtime, path, padded_tokens([128, 31]), 1e-4)
