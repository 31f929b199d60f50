"""Kokoro's quantised file, which has DynamicQuantizeLSTM, integer convolutions and an STFT.

Its waveform cannot be compared with ONNX Runtime's. One level that rounds the other way in an early layer
changes the rounding of all the later ones, and with it the length of each sound. So the nodes that are
ONNX Runtime's own are compared one by one, on the inputs that they get there.
"""

import numpy as np
import onnx
import pytest
from onnx import helper

import kernelbay
from hub import hub_file
from onnx_helpers import assert_agrees, peer

pytestmark = pytest.mark.slow

FEEDS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
    "style": np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10,  # This voice is made up.
    "speed": np.ones(1, np.float32),
}


def alone(node, source, values):
    """Return a model of one node of `source`, and its feeds."""
    weights = [tensor for tensor in source.graph.initializer if tensor.name in node.input]
    feeds = {name: values[name] for name in node.input if name in values}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0])]
    graph = helper.make_graph([node], node.op_type, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=source.opset_import, ir_version=source.ir_version), feeds


def test_the_quantised_file_speaks():
    path = hub_file("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    source = onnx.load(path)
    nodes = [node for node in source.graph.node if node.domain == "com.microsoft"]
    weights = {tensor.name for tensor in source.graph.initializer}
    for name in sorted({name for node in nodes for name in node.input if name} - weights):
        source.graph.output.add(name=name)
    names = [value.name for value in source.graph.output]
    values = dict(zip(names, peer(source).run(None, FEEDS)))

    model = kernelbay.runtime.load(path)
    ((name, waveform),) = model.run(FEEDS).items()
    assert np.isfinite(waveform).all() and waveform.std() > 0.01
    assert waveform.shape == pytest.approx(values[name].shape, rel=0.2)
    assert not {"LSTM", "MatMul", "MatMulInteger", "ConvInteger", "Einsum", "Sin", "Cos", "Atan", "STFT"} & {
        found.op for found in model.fallbacks
    }
    for node in nodes:
        tolerance = 2e-2 if node.op_type == "DynamicQuantizeLSTM" else 1e-5
        assert_agrees(kernelbay.runtime, *alone(node, source, values), tolerance)
