"""Small graphs of the kinds on which other runtimes have gone wrong."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

CASES = json.loads(Path(__file__).with_name("graphs.json").read_text())


def array(dtype, shape, values):
    flat = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.full(shape, flat[0]) if flat.size == 1 else flat.reshape(shape)


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_known_answer(either_runtime, case):
    model = either_runtime.load(onnx.parser.parse_model(case["model"]))
    results = model.run({name: array(**given) for name, given in case["inputs"].items()})
    for name, written in case["expected"].items():
        expected = array(**written)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(results[name], expected, rtol=1e-5, atol=case["atol"], strict=True)
        else:
            np.testing.assert_array_equal(results[name], expected, strict=True)
