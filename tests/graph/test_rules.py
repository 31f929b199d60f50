"""Each rule on a graph that it should rewrite, and on near misses that it must leave. All must stay right."""

import re

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, ops_of, strict_runtime
from kernelbay.rewrite import rules
from kernelbay.rewrite.builtin import RULES

RUNTIME = strict_runtime()
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


SHAPES = {"x": (2, 4, 6, 6), "z": (2, 4, 6, 6), "m": (6, 6), "n": (6, 6)}
CONSTANTS = {
    **{"w": floats(6, 6), "w2": floats(6, 6), "row": floats(6), "column": floats(6, 1)},
    **{
        "filters": floats(4, 4, 1, 1),
        "four": floats(4),
        "positive": abs(floats(4)),
        "planes": floats(4, 1, 1),
    },
    **{"two": floats(2), "filters8": random.integers(-99, 99, (4, 4, 1, 1), np.int8)},
    **{"w8": random.integers(-99, 99, (6, 6), np.int8), "whole": np.arange(4, dtype=np.int32)},
    **{"zp": np.uint8(120), "yes": np.True_},
}
MEAN = "ReduceMean(%s, {-1})"
LAYER_NORM = f"d = Sub(x, {MEAN % 'x'}); y = Div(d, Sqrt(Add({MEAN % 'Pow(d, 2.)'}, 1e-5)))"
ATTENTION = "MatMul(Softmax(Add(Mul(MatMul(x, z), .3), m)), z)"
HEADS = "Transpose<perm = [0, 2, 1, 3]>"
X8, Z8 = (f"DequantizeLinear(QuantizeLinear({name}, .02, zp), .02, zp)" for name in "xz")
SCALED = "Mul(Cast<to = 1>(MatMulInteger(QuantizeLinear(x, .02, zp), w8, zp)), .01)"

# A graph, and then the edits that each make a near miss of it.
CASES = {
    "no_op": ("Relu(Expand(x, {1, 1, 6}))", ("{1, 1, 6}", "{2, 1, 1, 1, 6}")),
    "unit_factor": ("Relu(Div(x, 1.))", ("x, 1.", "1., x"), ("1.", "1.0001")),
    "inference_dropout": ("Relu(Dropout(x, 0.))", ("0.)", "0., yes)")),
    "double_reshape": (
        "a = Flatten(x); y = Reshape(a, {8, 36})",
        ("Reshape(a, {8, 36})", "Add(Reshape(a, {2, 1, 144}), a)"),
    ),
    "double_transpose": (f"a = {HEADS}(x); y = Transpose(a)", ("Transpose(a)", "Transpose(Relu(a))")),
    "swapped_matrices": (
        "Reshape(Transpose<perm = [0, 2, 1]>(Reshape(x, {8, 6, 6})), {2, 4, 6, 6})",
        ("{8, 6, 6}", "{8, 4, 9}"),
        ("0, 2, 1", "1, 0, 2"),
    ),
    "layer_norm": (LAYER_NORM, ("x, {-1}", "x, {-2}"), ("2.", "4.")),
    "rms_norm": (f"Div(x, Sqrt(Add({MEAN % 'Mul(x, x)'}, 1e-5)))", ("{-1}", "{1}"), ("Div(x", "Div(z")),
    "norm_scale": ("Mul(LayerNormalization(x, 1.), row)", ("row", "column"), ("1.", "2.")),
    "norm_bias": ("Add(LayerNormalization(x, row), row)", ("), row", "), column")),
    "batch_norm": (
        "BatchNormalization(x, four, four, four, positive)",
        ("x, four", "x, ReduceMax<keepdims = 0>(z, {0, 2, 3})"),
    ),
    "grouped_instance_norm": (
        "Reshape(InstanceNormalization(Reshape(x, {2, 2, -1}), two, two), {2, 4, 6, 6})",
        ("{2, 2, -1}", "{4, 2, -1}"),
    ),
    "group_norm": (
        "GroupNormalization<num_groups = 2>(x, four, four)",
        ("(x,", "(ReduceMax<keepdims = 0>(x, {2, 3}),"),
    ),
    "gelu": ("Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1.)), .5)", ("1.4142135", "1.414"), ("Div(x", "Div(z")),
    "gelu_tanh": (
        "Mul(Mul(x, .5), Add(Tanh(Mul(Add(x, Mul(Pow(x, 3.), .044715)), .7978846)), 1.))",
        ("3.", "2."),
    ),
    "silu": ("Mul(x, Sigmoid(x))", ("Sigmoid(x", "Sigmoid(z")),
    "hard_swish": ("Div(Mul(x, Clip(Add(x, 3.), 0., 6.)), 6.)", ("0., 6.", "0., 5.")),
    "attention": (ATTENTION, ("Softmax", "Softmax<axis = 2>"), (".3", "0.")),
    "attention_heads_last": (f"{HEADS}({ATTENTION})", ("0, 2, 1, 3", "0, 1, 3, 2")),
    "gemm_as_matmul": ("Gemm<transB = 1>(m, w, row)", ("transB = 1", "beta = 2.0")),
    "unflattened_matmul": (
        "Reshape(MatMul(Reshape(x, {48, 6}), w), {2, 4, 6, 6})",
        ("{2, 4, 6, 6}", "{4, 2, 6, 6}"),
    ),
    "matmul_bias": ("Add(MatMul(x, w), row)", ("row", "column")),
    "matmul_residual": ("Add(MatMul(x, w), z)", ("), z", "), m"), ("), z", "), MatMul(x, w)")),
    "matmul_activation": ("a = MatMul(x, w); y = Relu(a)", ("Relu(a)", "Mul(Relu(a), a)")),
    "merged_projections": (
        "MatMul(Softmax(MatMul(MatMul(x, w), MatMul(x, w2))), z)",
        ("x, w2", "z, w2"),
        ("x, w2", "x, m"),
    ),
    "conv_padding": (
        "Conv(Pad(x, {0, 0, 1, 2, 0, 0, 0, 1}, 0.), filters)",
        ("0.)", "1.)"),
        ("Pad", 'Pad<mode = "edge">'),
        ("1, 2", "-1, 2"),
    ),
    "conv_affine": ("Add(Mul(Conv(x, filters, four), planes), planes)", ("planes), planes", "row), column")),
    "conv_residual": ("Add(Conv(x, filters), z)", ("), z", "), m")),
    "conv_activation": ("Clip(Conv(x, filters), 0., 1.)", ("1.)", "ReduceMax<keepdims = 0>(z))")),
    "quantized_conv": (
        f"QuantizeLinear(Relu(Conv({X8}, DequantizeLinear(filters8, .5), "
        "DequantizeLinear(whole, .01))), 3.1, zp)",
        (".01", ".02"),
        ("DequantizeLinear(filters8, .5)", "DequantizeLinear<axis = 1>(filters8, positive)"),
    ),
    "quantized_arithmetic": (f"QuantizeLinear(Add({X8}, {Z8}), .031, zp)", (Z8, "z")),
    "quantized_move": (f"QuantizeLinear(MaxPool<kernel_shape = [2, 2]>({X8}), 0.02, zp)", ("0.02", "0.03")),
    "dequantized_matmul": (
        f"MatMul({X8}, DequantizeLinear<axis = 1>(w8, row))",
        ("axis = 1", "axis = 0"),
    ),
    "scaled_matmul": (SCALED, (".01", "column")),
    "scaled_matmul_term": (f"Add(Add({SCALED}, row), z)", ("row", "column")),
    "scaled_matmul_activation": (f"Gelu({SCALED})", ("Gelu", "Swish<alpha = 2.0>")),
    "elementwise_chain": ("Mul(Exp(Neg(x)), z)", ("Exp(Neg(x))", "Exp(m)")),
}


def graph_of(text):
    """From nested calls, in which `2.` is a float and `{1, 2}` a list."""
    constants, lines = dict(CONSTANTS), []

    def constant(match):
        name, given = f"c{len(constants)}", match[0]
        constants[name] = np.array(given[1:-1].split(","), np.int64) if "{" in given else np.float32(given)
        return name

    def call(match):
        lines.append(f"t{len(lines)} = {match[0]}")
        return f"t{len(lines) - 1}"

    for statement in text.split("; "):
        target, value = re.fullmatch(r"(?:(\w+) = )?(.*)", statement).groups()
        value = re.sub(r"\{.*?\}|(?<![\w.])(?<!= )(\d*\.\d*|\de-\d)", constant, value)
        while "(" in value:
            value = re.sub(r"\w+(<[^>]*>)?\([^()]*\)", call, value, count=1)
        lines = [re.sub(rf"\b{value}\b", target or "y", line) for line in lines]
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in SHAPES.items())
    return model_of(f"g ({inputs}) => (y) {{ {' '.join(lines)} }}", 24, **constants)


def fires(name, text, monkeypatch):
    replaced, apply, replace = [], rules._apply, rules.replace

    def watched_apply(tracer, rule, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(rules, "replace", lambda *given: replace(*given) and not replaced.append(rule.name))
            apply(tracer, rule, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(rules, "_apply", watched_apply)
        feeds = {name: floats(*shape) for name, shape in SHAPES.items()}
        assert_matches_reference(RUNTIME.load(graph_of(text)), feeds)
    return name in replaced


def test_every_rule_has_a_case():
    assert set(CASES) == {rule.name for rule in RULES}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_and_its_near_misses(name, monkeypatch):
    text, *edits = CASES[name]
    assert fires(name, text, monkeypatch)
    for old, new in edits:
        assert old in text
        assert not fires(name, text.replace(old, new, 1), monkeypatch), new


@pytest.mark.parametrize(
    ("name", "text", "with_it", "without_it"),
    [
        ("constant_folding", "Add(x, Softmax(w))", ["Add"], ["Softmax", "Add"]),
        ("shape_folding", "Reshape(Relu(x), Shape(z))", ["Relu"], ["Relu", "Shape"]),
        (
            "repeated_nodes",
            "MatMul(Softmax(x), Softmax(x))",
            ["Softmax", "MatMul"],
            ["Softmax"] * 2 + ["MatMul"],
        ),
        ("dead_nodes", "a = Softmax(z); y = Relu(x)", ["Relu"], ["Softmax", "Relu"]),
        ("views", "Relu(Transpose(x))", ["Relu"], ["Transpose", "Relu"]),
        ("silu", "Mul(x, Sigmoid(x))", ["Swish"], ["Elementwise"]),
    ],
)
def test_a_rule_can_be_switched_off(name, text, with_it, without_it):
    assert ops_of(RUNTIME.load(graph_of(text))) == with_it
    assert ops_of(RUNTIME.load(graph_of(text), disable=[name]))[: len(without_it)] == without_it


@pytest.mark.parametrize(("outputs", "ops"), [("y", ["Relu"]), ("y, mask", ["Dropout", "Relu"])])
def test_an_output_that_nothing_reads_does_not_stop_a_rule(outputs, ops):
    source = model_of(f"g (float[3] x) => ({outputs}) {{ a, mask = Dropout(x)  y = Relu(a) }}")
    assert ops_of(RUNTIME.load(source)) == ops
