"""Small models from ONNX's text form, and ONNX Runtime as their oracle."""

import numpy as np
import onnx.parser
import onnxruntime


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
