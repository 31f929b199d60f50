"""Small models from ONNX's text form, and ONNX Runtime as their oracle."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def ints(values):
    return np.array(values, np.int32)


def one_node(op, inputs, constants=(), outputs=1, ranked=True, domain="com.microsoft", **attributes):
    """A model of one node, and its feeds. `constants` are positions."""
    given = {f"in{position}": value for position, value in enumerate(inputs) if value is not None}
    fixed = [numpy_helper.from_array(given.pop(f"in{position}"), f"in{position}") for position in constants]
    names = ["" if value is None else f"in{position}" for position, value in enumerate(inputs)]
    results = [f"out{k}" for k in range(outputs)] if isinstance(outputs, int) else outputs
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if ranked else None
        )
        for name, x in given.items()
    ]
    node = helper.make_node(op, names, results, "fused", domain=domain, **attributes)
    graph = helper.make_graph(
        [node], op, declared, [helper.make_empty_tensor_value_info(n) for n in results if n], fixed
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given


def parse(text, opset=21, ir_version=10):
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}")


def peer(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_agrees(runtime, source, feeds, tolerance=1e-5):
    """Each output is within `tolerance` of its largest value in ONNX Runtime."""
    model = runtime.load(source)
    for (name, got), expected in zip(model.run(feeds).items(), peer(source).run(None, feeds), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
        atol = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=atol, err_msg=name)
    return model


def padded_tokens(lengths):
    """Feeds for a BERT-like encoder."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
