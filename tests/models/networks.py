"""Real networks as ONNX graphs, built from their published weights with no need of PyTorch."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  importing it teaches NumPy, and so safetensors, the name "bfloat16"
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from hub import hub_file

RESNET18 = "timm/resnet18.a1_in1k"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MICROSOFT = "com.microsoft"
POSITIONS = 64
"""The most tokens that the decoder's tables of angles cover."""


class Builder:
    """Collects a graph. A node's input is a name, an array or None, and `node` gives its outputs' names."""

    def __init__(self):
        self._nodes, self._constants, self._inputs, self._outputs = [], [], [], []

    def input(self, name, shape, dtype=TensorProto.FLOAT):
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name, value):
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def constant(self, array):
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [self._name_of(given) for given in inputs]
        results = [f"{op}{len(self._nodes)}.{number}" for number in range(outputs)]
        self._nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def _name_of(self, given):
        if given is None:
            return ""
        return given if isinstance(given, str) else self.constant(given)

    def model(self):
        graph = helper.make_graph(self._nodes, "network", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def resnet18():
    """From `pixels` [batch, 3, height, width] to `logits`, with its BatchNormalization nodes unfolded."""
    weights, graph = load_file(hub_file(RESNET18, "model.safetensors")), Builder()

    def convolved(x, convolution, norm, stride=1):
        filters = weights[f"{convolution}.weight"]
        x = graph.node("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[-1] // 2] * 4)
        parameters = [weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")]
        return graph.node("BatchNormalization", x, *parameters)

    x = graph.input("pixels", ["batch", 3, "height", "width"])
    x = graph.node("Relu", convolved(x, "conv1", "bn1", stride=2))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shortcut, stride = x, 1
        if f"{block}.downsample.0.weight" in weights:
            stride = 2
            shortcut = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.node("Relu", convolved(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = convolved(x, f"{block}.conv2", f"{block}.bn2")
        x = graph.node("Relu", graph.node("Add", x, shortcut))
    features = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    graph.output("logits", graph.node("Gemm", features, weights["fc.weight"], weights["fc.bias"], transB=1))
    return graph.model()


def smollm2(block_size=None):
    """The decoder in the operators that published ones use. With a `block_size`, its layers have 4 bits."""
    config = json.loads(Path(hub_file(SMOLLM2, "config.json")).read_text())
    weights, graph = load_file(hub_file(SMOLLM2, "model.safetensors")), Builder()
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_size = config["hidden_size"] // heads

    def weight(name):
        return weights[f"model.{name}.weight"].astype(np.float32)

    def normalised(x, name):
        return graph.node("SimplifiedLayerNormalization", x, weight(name), epsilon=config["rms_norm_eps"])

    def projected(x, name):
        matrix = weight(name)
        if block_size is None:
            return graph.node("MatMul", x, matrix.T)
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "block_size": block_size}
        return graph.node("MatMulNBits", x, *_in_four_bits(matrix, block_size), domain=MICROSOFT, **sizes)

    ids = graph.input("input_ids", ["batch", "tokens"], TensorProto.INT64)
    mask = graph.input("attention_mask", ["batch", "length"], TensorProto.INT64)
    lengths = graph.node("ReduceSum", mask, [1], keepdims=0)
    last_positions = graph.node("Cast", graph.node("Sub", lengths, 1), to=TensorProto.INT32)
    length = graph.node("Cast", graph.node("Gather", graph.node("Shape", mask), 1), to=TensorProto.INT32)
    angles = np.outer(np.arange(POSITIONS), config["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size))
    rotations = [graph.constant(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]

    x = graph.node("Gather", weight("embed_tokens"), ids)
    for number in range(config["num_hidden_layers"]):
        layer, cache_shape = f"layers.{number}", ["batch", shared_heads, "past", head_size]
        inner = normalised(x, f"{layer}.input_layernorm")
        attended, keys, values = graph.node(
            "GroupQueryAttention",
            *(projected(inner, f"{layer}.self_attn.{part}_proj") for part in "qkv"),
            *(graph.input(f"past_key_values.{number}.{part}", cache_shape) for part in ("key", "value")),
            last_positions,
            length,
            *rotations,
            outputs=3,
            domain=MICROSOFT,
            num_heads=heads,
            kv_num_heads=shared_heads,
            do_rotary=1,
        )
        graph.output(f"present.{number}.key", keys)
        graph.output(f"present.{number}.value", values)
        x = graph.node("Add", x, projected(attended, f"{layer}.self_attn.o_proj"))
        inner = normalised(x, f"{layer}.post_attention_layernorm")
        gate = projected(inner, f"{layer}.mlp.gate_proj")
        gate = graph.node("Mul", gate, graph.node("Sigmoid", gate))
        inner = graph.node("Mul", gate, projected(inner, f"{layer}.mlp.up_proj"))
        x = graph.node("Add", x, projected(inner, f"{layer}.mlp.down_proj"))
    graph.output("logits", graph.node("MatMul", normalised(x, "norm"), weight("embed_tokens").T))
    return graph.model()


def _in_four_bits(matrix, block_size):
    """MatMulNBits' levels and scales for a matrix [N, K], about the default zero point of 8."""
    blocks = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % block_size)]).reshape(len(matrix), -1, block_size)
    scales = np.maximum(abs(blocks).max(axis=-1), 1e-9) / 7
    levels = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    return levels[..., 0::2] | levels[..., 1::2] << 4, scales
