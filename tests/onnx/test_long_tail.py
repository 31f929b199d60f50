"""ONNX operators that have no definition here."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import defs

import kernelbay
from kernelbay import ArgumentError, DTypeError, Op, ShapeError, UnknownOperatorError
from kernelbay.ops import standard
from kernelbay.ops.definition import qualified
from onnx_helpers import assert_agrees, parse

X = np.array([[-1, 0.5, 2]], np.float32)
BINARIZER = Op("Binarizer", domain="ai.onnx.ml", threshold=1.0)
OLD_ID = "ref/ai.onnx.ml.Binarizer/cpu/float32/plain/onnx.reference"
CAUSAL = Op("CausalConvWithState", outputs=2)


def kernel_names(choice):
    return [candidate.id.rpartition("/")[2] for candidate in choice.candidates]


@pytest.fixture
def older(monkeypatch):
    """Makes runtimes that do not know Binarizer, as if it were newer than they are."""
    known = [definition for definition in standard.definitions() if definition.name != "Binarizer"]
    monkeypatch.setattr(standard, "definitions", lambda: known)
    return kernelbay.Runtime


def test_a_function_body_serves_an_operator_that_has_one(ref):
    inputs = [X[None], np.array([[[1, 10]]], np.float32)]
    assert kernel_names(ref.explain(CAUSAL, inputs)) == ["function_body"]
    assert ref.run(CAUSAL, inputs)[0].tolist() == [[[-10, 4, 20.5]]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_body_that_depends_on_the_inputs(ref, dtype):
    inputs = [X[None].astype(dtype), [[[1, 10]]], [100], [[[3]]]]
    y, state = ref.run(CAUSAL, inputs)
    np.testing.assert_array_equal(y, np.array([[[93, 104, 120.5]]], dtype), strict=True)
    assert state.tolist() == [[[2]]]


def test_onnx_reference_serves_a_newer_operator_with_a_warning(older):
    x, runtime = X.copy(), older(["ref"])
    assert runtime.explain(BINARIZER, [X]).chosen.id == OLD_ID
    with pytest.warns(kernelbay.KernelbayWarning, match="Binarizer is newer than this release"):
        assert runtime.run(BINARIZER, [x]).tolist() == [[0, 0, 1]]
    np.testing.assert_array_equal(x, X)


def test_no_operator_that_this_release_knows_needs_onnx_reference(ref):
    newest = {"": 29, "ai.onnx.ml": 5}
    for schema in defs.get_all_schemas():
        name = qualified(schema.domain, schema.name)
        if schema.since_version <= newest.get(schema.domain, 1):
            entries = (
                ref.registry.entries_of(ref.registry.catalog.find(name))
                if name in ref.registry.catalog
                else ()
            )
            assert "onnx.reference" not in {entry.kernel.name for entry in entries}, name


def test_a_stored_pin_on_onnx_reference_means_the_reference_of_today(ref):
    model = parse(
        "g (float[1,3] x) => (float[1,3] y) { y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) }"
    )
    pinned = ref.load(model, pins={"y": OLD_ID.replace("Binarizer", "Scaler")})
    assert pinned.run({"x": X})["y"].tolist() == [[-4, -1, 2]]
    assert ref.run(BINARIZER, [X], kernel=OLD_ID).tolist() == [[0, 0, 1]]


def test_an_older_opset_keeps_its_meaning(ref):
    model = parse("g (float[1,4,2,1] x) => (float[1,4,2,2] y) { y = DFT(x) }", opset=17)
    assert_agrees(ref, model, {"x": np.arange(8, dtype=np.float32).reshape(1, 4, 2, 1)})


@pytest.mark.parametrize(
    ("op", "inputs", "kind", "cause"),
    [
        (Op("Binarizer", domain="ai.onnx.ml", treshold=1), [X], ArgumentError, "did you mean 'threshold'"),
        (BINARIZER, [X, X], ArgumentError, "takes 1 input"),
        (BINARIZER, [X > 0], DTypeError, r"X is bool\[1,3\]"),
        (CAUSAL, [X, X], ShapeError, r"weight is float32\[1,3\]"),
        (Op("Gradient", domain="ai.onnx.preview.training"), [X], UnknownOperatorError, "no operator"),
    ],
)
def test_bad_calls_are_named(older, op, inputs, kind, cause):
    with pytest.raises(kind, match=cause):
        older(["ref"]).run(op, inputs)


def test_a_plugins_kernel_serves_such_an_operator(older):
    @kernelbay.kernel("Binarizer", domain="ai.onnx.ml", dtypes=["float32"])
    def marked(x, *, threshold):
        return np.where(x > threshold, 7, x)

    class Plugin:
        @kernelbay.hookimpl
        def kernelbay_kernels(self):
            return [marked]

    runtime = older(["mine"], plugins={"mine": Plugin()})
    assert "mine/ai.onnx.ml.Binarizer/cpu/float32/plain/marked" in [entry.id for entry in runtime.registry]
    model = parse("g (float[1,3] x) => (float[1,3] y) { y = ai.onnx.ml.Binarizer<threshold=1.0>(x) }")
    assert runtime.load(model).run({"x": X})["y"].tolist() == [[-1, 0.5, 7]]


def test_operators_with_a_definition_do_not_import_onnx():
    program = (
        "import sys, kernelbay; kernelbay.Runtime(['ref']).run('Neg', [1.0]); print('onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
