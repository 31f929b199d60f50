"""The benchmarks' models against float64, and the quantised ones against float32."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graph.helpers import packs_of
from hub import hub_file
from kernelbay import Runtime, runtime
from onnx_helpers import floats, padded_tokens, peer

MINILM = "Xenova/all-MiniLM-L6-v2"


def fetch(name):
    return runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "zoo.py")["fetch"](name)


def first(model, feeds):
    return next(iter(model.run(feeds).values()))


@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v2"])
def test_logits_agree_with_float64_and_nothing_runs_on_the_reference(name):
    proto, pixels = onnx.load(fetch(name)), floats(1, 3, 224, 224)
    model = runtime.load(proto)
    logits = first(model, {"pixels": pixels})
    constants = [*proto.graph.initializer, *(a.t for node in proto.graph.node for a in node.attribute)]
    for tensor in (tensor for tensor in constants if tensor.data_type == onnx.TensorProto.FLOAT):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name))
    proto.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    exact = first(Runtime(["ref"]).load(proto, disable=model.rules[4:]), {"pixels": pixels.astype(float)})
    assert np.abs(logits - exact).max() <= 1e-4 * np.abs(exact).max() and not model.fallbacks


@pytest.mark.slow
def test_int8_embeddings_are_as_close_to_float32_as_onnx_runtimes():
    feeds, quantised = padded_tokens([128]), hub_file(MINILM, "onnx/model_quantized.onnx")
    outputs = (
        first(runtime.load(hub_file(MINILM, "onnx/model.onnx")), feeds),
        first(runtime.load(quantised), feeds),
        *peer(quantised).run(None, feeds),
    )
    exact, ours, theirs = (y[0].mean(0) / np.linalg.norm(y[0].mean(0)) for y in outputs)
    assert ours @ exact >= theirs @ exact - 0.001


@pytest.mark.torch
def test_a_quantised_resnet_stays_in_bytes():
    steps = runtime.load(fetch("resnet50-int8")).explain({"pixels": floats(1, 3, 224, 224)}).steps
    convolutions = [step.choice.call.name for step in steps if "Conv" in step.choice.call.name]
    assert sorted(convolutions) == ["QLinearConv"] * 37 + ["QLinearConvAdd"] * 16
    assert (
        sum(step.choice.call.name == "DequantizeLinear" for step in steps) == 2
    )  # the last pool, and logits


@pytest.mark.slow
def test_float16_weights_take_half_the_memory():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    def packed_bytes(source):
        model = runtime.load(source)
        model.run(padded_tokens([16]))
        return sum(pack.array.nbytes for pack in packs_of(model))

    path = hub_file(MINILM, "onnx/model.onnx")
    halved = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    assert 2 * packed_bytes(halved) == packed_bytes(path)
