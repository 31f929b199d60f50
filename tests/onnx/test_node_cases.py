"""ONNX's own node tests, through `Backend`. `pytest -rP` prints the counts."""

import tomllib
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import kernelbay
from kernelbay.onnx import Backend

REMAINING = tomllib.loads(Path(__file__).with_name("remaining_node_cases.toml").read_text())["remaining"]


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose as they are built
        return load_model_tests(kind="node")


def arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values]


def flat(values):
    """Each sequence as its length and its tensors, since ONNX's comparison fails on scalars inside one."""
    for value in values:
        yield from [np.array(len(value)), *flat(value)] if isinstance(value, list) else [value]


def fault(case, runtime):
    try:
        model = Backend.prepare(case.model, runtime=runtime)
        for inputs, expected in case.data_sets:
            results = model.run(arrays(inputs))
            Runner.assert_similar_outputs([*flat(arrays(expected))], [*flat(results)], case.rtol, case.atol)
    except (AssertionError, kernelbay.KernelbayError) as error:
        return " ".join(str(error).split())[:300]
    return None


@pytest.mark.parametrize("backends", [["ref"], pytest.param(None, marks=pytest.mark.slow)], ids=str)
def test_every_case_passes_or_is_listed_with_its_reason(backends):
    runtime = kernelbay.Runtime(backends)
    faults = {case.name: cause for case in cases() if (cause := fault(case, runtime))}
    passed = len(cases()) - len(faults)
    print(f"{passed} of {len(cases())} pass")
    listed = {name for group in REMAINING for name in group["cases"]}
    assert not (unlisted := sorted(faults.keys() - listed)), "\n".join(f"{n}: {faults[n]}" for n in unlisted)
    certain = {name for group in REMAINING if not group.get("may_pass") for name in group["cases"]}
    assert not sorted(certain - faults.keys()), "these are listed, and pass"
    assert passed >= 2150
