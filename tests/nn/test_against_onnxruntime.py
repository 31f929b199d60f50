"""Each definition's cases, on the reference and on ONNX Runtime."""

from importlib import import_module

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from kernelbay import Op, Runtime
from kernelbay.ops import FROM_CACHE, OpDefinition, Random, dtype_named

OPSET = 25
# ONNX Runtime has these in older opsets only.
OLDER = {
    "Upsample": ("Upsample", 9),
    "Resize10": ("Resize", 10),
    "GlobalLpPool": ("GlobalLpPool", 21),
    "RoiAlign": ("RoiAlign", 21),
}
FAMILIES = [
    "convolution",
    "pooling",
    "resize",
    "sampling",
    "recurrent",
    "attention",
    "quantization",
    "losses",
    "signal",
]
DEFINITIONS = [
    value
    for family in FAMILIES
    for value in vars(import_module(f"kernelbay.ops.standard.{family}")).values()
    if isinstance(value, OpDefinition)
]
each_definition = pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda found: found.name)
runtime = Runtime(backends=["ref"])


def draw(definition, case, principal=None):
    """The case's inputs, with group "T" in the dtype `principal`."""
    random = np.random.default_rng(0)
    inputs = []
    for formal, given in zip(definition.inputs, case.inputs):
        if isinstance(given, Random):
            dtype = dtype_named(principal if principal and formal.group == "T" else formal.dtypes[0])
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1)
            low, high = (low, high) if given.low is None else (given.low, given.high)
            given = random.uniform(low, high, given.shape).astype(dtype)
        inputs.append(given)
    op = Op(definition.name, domain=definition.domain, outputs=case.outputs, **case.attributes)
    return op, runtime.request(op, inputs).tensors


def on_reference(op, inputs):
    results = runtime.run(op, inputs)
    return results if isinstance(results, tuple) else (results,)


def on_onnxruntime(op, inputs, count):
    name, opset = OLDER.get(op.name, (op.name, OPSET))
    names = ["" if given is None else f"x{position}" for position, given in enumerate(inputs)]
    while not names[-1]:
        names.pop()
    feeds = {name: given for name, given in zip(names, inputs) if name}
    outputs = [f"y{position}" for position in range(count)]
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, **op.attributes)],
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)
            for name, given in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(output) for output in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def beyond_onnxruntime(op, inputs):
    """Calls that ONNX Runtime refuses or gets wrong. The other tests cover them."""
    attributes = op.attributes
    # Zero points that differ between A's rows, or between filters.
    position = {"MatMulInteger": 2, "QLinearMatMul": 2, "ConvInteger": 3}.get(op.name)
    return (
        any(given is not None and given.size == 0 for given in inputs)
        or ("dilations" in attributes and "auto_pad" in attributes)
        or attributes.get("layout")
        or FROM_CACHE in (attributes.get("num_heads"), attributes.get("rotary_embedding_dim"))
        # Without VNNI, its sums of uint8 × int8 products saturate.
        or (op.name == "MatMulInteger" and inputs[0].dtype != inputs[1].dtype)
        or (position and inputs[position] is not None and inputs[position].size > 1)
    )


@pytest.mark.parametrize(
    "definition",
    [found for found in DEFINITIONS if found.name != "CacheAppend"],
    ids=lambda found: found.name,
)
def test_cases_agree_with_onnxruntime(definition):
    calls = [call for case in definition.cases() if not beyond_onnxruntime(*(call := draw(definition, case)))]
    assert calls
    for op, inputs in calls:
        ours = on_reference(
            Op(op.name, domain=op.domain, opset=OPSET, outputs=op.outputs, **op.attributes), inputs
        )
        for mine, theirs in zip(ours, on_onnxruntime(op, inputs, len(ours))):
            np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=2e-5, strict=True, err_msg=repr(op))


@each_definition
def test_cases_run_in_every_float_dtype(definition):
    principal = next((formal for formal in definition.inputs if formal.group == "T"), definition.inputs[0])
    for case in definition.cases():
        op, inputs = draw(definition, case)
        expected = on_reference(op, inputs)
        for dtype in {"float64", "float16", "bfloat16"} & set(principal.dtypes):
            results = on_reference(*draw(definition, case, dtype))
            for result, wanted in zip(results, expected, strict=True):
                assert result.shape == wanted.shape
                if wanted.dtype == np.float32:
                    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                    np.testing.assert_allclose(
                        result.astype(np.float32), wanted, atol=scale / 16, err_msg=repr(op)
                    )
