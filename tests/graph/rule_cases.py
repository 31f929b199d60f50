"""Graphs for each rule to rewrite, written as nested calls, and a way to build them in any dtypes."""

import re
from typing import NamedTuple

import numpy as np
from onnx import helper

from graph.helpers import model_of
from kernelbay.ops.fused import CHAINABLE
from kernelbay.tensors import dtype_named

SHAPES = {"x": (2, 4, 6, 6), "z": (2, 4, 6, 6), "m": (6, 6), "n": (6, 6)}
MEAN = "ReduceMean(%s, {-1})"
LAYER_NORM = f"d = Sub(x, {MEAN % 'x'}); y = Div(d, Sqrt(Add({MEAN % 'Pow(d, 2.)'}, 1e-5)))"
ATTENTION = "MatMul(Softmax(Add(Mul(MatMul(x, z), .3), m)), z)"
HEADS = "Transpose<perm = [0, 2, 1, 3]>"
REPEATED = "Reshape(Expand(Reshape(%s, {2, 4, 1, 6, 6}), {2, 4, 6, 6, 6}), {2, 24, 6, 6})"
GROUPED = (
    f"q = Reshape(x, {{2, 24, 1, 6}}); v = {REPEATED % 'x'}; "
    f"k = Transpose<perm = [0, 1, 3, 2]>({REPEATED % 'z'})"
)
X8, Z8 = (f"DequantizeLinear(QuantizeLinear({name}, .02, zp), .02, zp)" for name in "xz")
SCALED = "Mul(Cast<to = 1>(MatMulInteger(QuantizeLinear(x, .02, zp), w8, zp)), .01)"
SCALED_CONV = "kernelbay.ScaledConv(QuantizeLinear(x, .02, zp), filters8, zp, .001, four)"
CONV8 = "QLinearConv(QuantizeLinear(x, .02, zp), .02, zp, filters8, .01, wz, .07, zp)"
CONV_ADD = f"QuantizeLinear(Add(DequantizeLinear({CONV8}, 0.07, zp), {Z8}), .031, zp)"

BATCHED = "QuantizeLinear(x, .02, zp), QuantizeLinear(z, .02, zp)"
GATHER_BLOCKS = "com.microsoft.GatherBlockQuantized<block_size = 16, gather_axis = 1>"
PACKED = "com.microsoft.MatMulNBits<K = 6, N = 6, block_size = 16, accuracy_level = 4>(x, nibbles, row)"
PACKED_UP = PACKED.replace("row", "Neg(row)")

# For each rule: a graph that it rewrites, and then the edits that each make a near miss of it.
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
    "group_norm_affine": (
        "Mul(InstanceNormalization(x, four, four), Reshape(four, {4, 1, 1}))",
        ("Reshape(four, {4, 1, 1})", "row"),
        ("x, four", "x, ReduceMax<keepdims = 0>(z, {0, 2, 3})"),
    ),
    "group_norm_activation": (
        "Clip(InstanceNormalization(x, four, four), .25, 1.)",
        (".25", "ReduceMin<keepdims = 0>(z)"),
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
    "attention_grouped_heads": (
        f"{GROUPED}; y = MatMul(Softmax(MatMul(q, k)), v)",
        ("{2, 24, 1, 6}", "{2, 1, 24, 6}"),
        ("{2, 4, 1, 6, 6}), {2, 4, 6, 6, 6}", "{2, 1, 4, 6, 6}), {2, 6, 4, 6, 6}"),
        ("0, 1, 3, 2", "0, 1, 2, 3"),
    ),
    "rotary_append": (
        "kernelbay.CacheAppend<num_heads = 1>(RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 2>("
        "Reshape(m, {1, 6, 6}), column, column, Reshape({5, 0, 1, 2, 3, 4}, {1, 6})), {6}, {7})",
        ("num_heads = 1", "num_heads = 2"),
    ),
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
    "packed_bias": (f"Add({PACKED}, row)", ("), row", "), column")),
    "packed_residual": (f"Add(z, {PACKED})", ("z,", "m,")),
    "packed_activation": (f"Swish({PACKED})", ("Swish", "Swish<alpha = 2.0>")),
    "packed_gate": (
        f"Mul(Swish({PACKED}), {PACKED_UP})",
        ("(x", "(z"),
        ("accuracy_level = 4", "accuracy_level = 0"),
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
    "quantized_conv_add": (CONV_ADD, ("Add", "Sub"), ("0.07", "0.08"), ("(z,", "(m,")),
    "scaled_conv_affine": (f"Add(Mul({SCALED_CONV}, planes), planes)", ("planes", "row")),
    "scaled_conv_residual": (f"Add({SCALED_CONV}, z)", ("), z", "), m")),
    "scaled_conv_activation": (f"Clip({SCALED_CONV}, 0., 1.)", ("1.)", "ReduceMax<keepdims = 0>(z))")),
    "scaled_conv_in_bytes": (
        f"QuantizeLinear(MaxPool<kernel_shape = [2, 2]>({SCALED_CONV}), positive, zps)",
        ("positive", "Neg(positive)"),
        ("MaxPool", "AveragePool"),
    ),
    "quantized_move": (f"QuantizeLinear(MaxPool<kernel_shape = [2, 2]>({X8}), 0.02, zp)", ("0.02", "0.03")),
    "dequantized_matmul": (
        f"MatMul({X8}, DequantizeLinear<axis = 1>(w8, row))",
        ("axis = 1", "axis = 0"),
    ),
    "scaled_matmul": (SCALED, (".01", "column")),
    "scaled_matmul_term": (f"Add(Add({SCALED}, row), z)", ("row", "column")),
    "scaled_matmul_activation": (f"Gelu({SCALED})", ("Gelu", "Swish<alpha = 2.0>")),
    "elementwise_chain": ("Mul(Exp(Neg(x)), z)", ("Exp(Neg(x))", "Exp(m)")),
    "empty_padding": ("Relu(Pad(m, {0, 0, 0, 0}))", ("{0, 0, 0, 0}", "{1, 0, -1, 0}")),
    "cast_like": ("CastLike(x, whole)", ("whole", "z")),
    "einsum_as_products": ('Einsum<equation = "i...j->...ji">(x)', ("i...j->...ji", "...ii->...i")),
    "gated_unit": ("SwiGLU<alpha = 0.5>(x, z)",),
    "narrow_levels": (
        "DequantizeLinear(QuantizeLinear(x, .2, zp), .2, zp)",
        ("QuantizeLinear(x, .2, zp)", "Cast<to = 22>(x)"),
    ),
    "batched_integer_matmul": (f"MatMulInteger({BATCHED}, zp)", ("z, .02", "m, .02")),
    "resized_bytes": (
        'Resize(QuantizeLinear(x, .02, zp), "", "", {2, 4, 9, 12})',
        ("QuantizeLinear(x, .02, zp)", "x"),
    ),
    "half_quantize": ("QuantizeLinear(x, .02, zp)", (".02, zp", "four")),
    "half_dequantize": (X8, ("DequantizeLinear", "DequantizeLinear<output_dtype = 1>")),
    "gathered_blocks": (
        f"{GATHER_BLOCKS}(table, Cast<to = 7>(Mul(m, 4.)), column, points)",
        ("gather_axis = 1", "gather_axis = 0"),
    ),
}
ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Swish")
RESHAPINGS = ("Flatten<axis = 3>(%s)", "Reshape(%s, {48, 6})", "Squeeze(Unsqueeze(%s, {0}))")
BOUNDS = ("Relu(%s)", "Clip(%s, .1, 1.)")
QUANTIZED_CONV = f"Conv({X8}, DequantizeLinear(filters8, .5))"
OPERANDS = {1: "Neg(x)", 2: "Neg(x), z", 3: "Neg(x), .1, 1."}

# Further graphs for the rules whose patterns have choices, so that each operator in a pattern is tried.
VARIANTS = {
    "no_op": [
        *(f"{op}(x)" for op in ("Identity", "Cast<to = 1>", "Squeeze", "Concat<axis = 0>", "Sum")),
        *("CastLike(x, z)", "Reshape(x, {2, 4, 6, 6})", "Flatten(m)", "Unsqueeze(x, {0})"),
    ],
    "unit_factor": ["Mul(1., x)"],
    "double_reshape": ["Squeeze(Unsqueeze(x, {1}))"],
    "layer_norm": [
        f"d = Sub(x, {MEAN % 'x'}); y = Mul(d, Reciprocal(Sqrt(Add({MEAN % 'Mul(d, d)'}, 1e-5))))",
    ],
    "rms_norm": [f"Mul(x, Reciprocal(Sqrt(Add({MEAN % 'Pow(x, 2.)'}, 1e-5))))"],
    "norm_scale": ["Mul(RMSNormalization(x, 1.), row)"],
    "group_norm": ["InstanceNormalization(x, four, four)"],
    "group_norm_affine": ["Add(GroupNormalization<num_groups = 2>(x, four, four), Reshape(four, {4, 1, 1}))"],
    "group_norm_activation": [
        f"{op}(InstanceNormalization(x, four, four))" for op in (*ACTIVATIONS, "LeakyRelu")
    ],
    "gelu_tanh": ["Div(Mul(x, Add(Tanh(Mul(Add(x, Mul(Pow(x, 3.), .044715)), .7978846)), 1.)), 2.)"],
    "hard_swish": ["Mul(x, HardSigmoid<alpha = 0.16666667>(x))"],
    "gated_unit": ["GeGLU(x, z)"],
    "attention": [
        "p = Softmax(Div(MatMul(x, z), 3.)); y = MatMul(Where(IsNaN(p), 0., p), z)",
        "MatMul(Softmax(Where(Less(m, 0.), 9., MatMul(x, z))), z)",
        "s = Reshape(Add(MatMul(x, z), m), {8, 6, 6}); y = MatMul(Softmax(s), Reshape(z, {8, 6, 6}))",
    ],
    "attention_heads_last": [f"{HEADS}(Reshape(Reshape({ATTENTION}, {{8, 6, 6}}), {{2, 4, 6, 6}}))"],
    "attention_grouped_heads": [
        f"{GROUPED}; y = {HEADS}(MatMul(Softmax({scores}), v))"
        for scores in ("Add(MatMul(q, k), Neg(q))", "Where(Less(row, 0.), 9., MatMul(q, k))")
    ],
    "unflattened_matmul": [f"Reshape(MatMul({form % 'x'}, w), {{2, 4, 6, 6}})" for form in RESHAPINGS],
    "matmul_activation": [f"{op}(MatMul(x, w))" for op in ACTIVATIONS],
    "packed_activation": [*(f"{op}({PACKED})" for op in ACTIVATIONS), f"Relu(Add({PACKED}, z))"],
    "conv_residual": ["Sum(z, Conv(x, filters))"],
    "conv_activation": [f"{op}(Conv(x, filters))" for op in (*ACTIVATIONS, "LeakyRelu")],
    "quantized_conv": [f"QuantizeLinear({bound % QUANTIZED_CONV}, 3.1, zp)" for bound in BOUNDS],
    "quantized_arithmetic": [
        f"QuantizeLinear({bound % f'{op}({X8}, {Z8})'}, {scale}, zp)"
        for op, bound in zip(("Sub", "Mul"), BOUNDS)
        for scale in (".031", "Neg(.031)")
    ],
    "quantized_conv_add": [f"QuantizeLinear(Add({Z8}, DequantizeLinear({CONV8}, .07, zp)), .031, zp)"],
    "scaled_conv_residual": [f"Sum({Z8}, {SCALED_CONV})"],
    "scaled_conv_activation": [f"{op}({SCALED_CONV})" for op in (*ACTIVATIONS, "LeakyRelu")],
    "scaled_conv_in_bytes": [f"QuantizeLinear(Relu(Add({SCALED_CONV}, {Z8})), .5, zp)"],
    "quantized_move": [
        f"QuantizeLinear({form % X8}, 0.02, zp)"
        for form in ("%s", "Transpose(%s)", "Slice(%s, {1}, {2})", *RESHAPINGS, *BOUNDS)
    ],
    "dequantized_matmul": [f"Gemm<transB = 1>({X8.replace('(x,', '(m,')}, DequantizeLinear(w8, .5), row)"],
    "scaled_matmul_activation": [f"{op}({SCALED})" for op in ACTIVATIONS],
    "narrow_levels": [X8, "DequantizeLinear(QuantizeLinear(x, positive, zps), positive, zps)"],
    "batched_integer_matmul": [
        "QLinearMatMul(QuantizeLinear(x, .02, zp), .02, zp, QuantizeLinear(z, .02, zp), .02, zp, .11, zp)"
    ],
    "gathered_blocks": [f"{GATHER_BLOCKS}(table, Cast<to = 6>(m), column)"],
    "einsum_as_products": ['Einsum<equation = "...ij,...kj->k...">(x, z)'],
    "elementwise_chain": [f"{op}({OPERANDS[count]})" for op, count in CHAINABLE.items()],
}


class Types(NamedTuple):
    """The dtypes of a graph's plain tensors, of its quantised activations, and of its quantised weights."""

    real: str = "float32"
    levels: str = "uint8"
    weights: str = "int8"


USUAL_TYPES = Types()
# The rules that do not apply in the usual dtypes.
OWN_TYPES = {
    "narrow_levels": Types(levels="int4"),
    "gathered_blocks": Types(levels="int4"),
    "half_quantize": Types(real="float16"),
    "half_dequantize": Types(real="float16"),
}


def as_type(values, dtype):
    """Floats are scaled up for integer types, so that not all of them become 0."""
    values = np.asarray(values)
    if "int" in dtype:
        values = (values * (4 if values.dtype.kind == "f" and values.ndim else 1)).astype(np.int64)
    return values.astype(dtype_named(dtype))


def feeds_of(types):
    random = np.random.default_rng(1)
    return {name: as_type(random.standard_normal(shape), types.real) for name, shape in SHAPES.items()}


def _constants(types):
    random = np.random.default_rng(0)
    shapes = {"w": (6, 6), "w2": (6, 6), "row": (6,), "column": (6, 1), "filters": (4, 4, 1, 1)}
    shapes |= {"four": (4,), "planes": (4, 1, 1), "two": (2,)}
    reals = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    reals["positive"] = abs(random.standard_normal(4))
    zero_point = {"uint8": 120, "uint16": 30000}.get(types.levels, 1 if "int" in types.levels else 0)
    return {
        **{name: as_type(values, types.real) for name, values in reals.items()},
        "filters8": as_type(random.integers(-99, 99, (4, 4, 1, 1)), types.weights),
        "w8": as_type(random.integers(-99, 99, (6, 6)), types.weights),
        "table": as_type(random.integers(0, 256, (6, 6)), types.levels),
        "points": as_type(random.integers(0, 256, (6, 1)), types.levels),
        "zp": as_type(zero_point, types.levels),
        "wz": as_type(0, types.weights),
        "zps": as_type([zero_point] * 4, types.levels),
        "nibbles": random.integers(0, 256, (6, 1, 8), np.uint8),
        "whole": np.arange(4, dtype=np.int32),
        "yes": np.True_,
    }


def graph_of(text, types=USUAL_TYPES, copies=1):
    """Build a model from nested calls, in which `2.` is a number and `{1, 2}` a list.

    With `copies`, the calls are repeated on the same inputs, and each copy has an output of its own.
    """
    constants, lines = _constants(types), []

    def constant(match):
        name, given = f"c{len(constants)}", match[0]
        is_list = "{" in given
        constants[name] = (
            np.array(given[1:-1].split(","), np.int64) if is_list else as_type(float(given), types.real)
        )
        return name

    def call(match):
        lines.append(f"t{len(lines)} = {match[0]}")
        return f"t{len(lines) - 1}"

    for statement in text.split("; "):
        target, value = re.fullmatch(r"(?:(\w+) = )?(.*)", statement).groups()
        value = re.sub(r"\{.*?\}|(?<![\w.>\"])(?<!= )(\d+\.\d*|\.\d+|\de-\d)", constant, value)
        while "(" in value:
            value = re.sub(r'[\w.]+(<(?:"[^"]*"|[^>"])*>)?\([^()]*\)', call, value, count=1)
        lines = [re.sub(rf"\b{value}\b", target or "y", line) for line in lines]

    body, outputs = " ".join(lines), "y"
    if copies > 1:
        made = "|".join(line.partition(" ")[0] for line in lines)
        body = " ".join(re.sub(rf"\b({made})\b", rf"\1_{copy}", body) for copy in range(copies))
        outputs = ", ".join(f"y_{copy}" for copy in range(copies))
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in SHAPES.items())
    model = model_of(f"g ({inputs}) => ({outputs}) {{ {body} }}", 24, **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.opset_import.add(domain="kernelbay", version=1)
    for value in model.graph.input:
        value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype_named(types.real))
    return model
