"""The plain reference that plans are held to, and a backend that checks what a plan promises its kernels."""

from types import SimpleNamespace

import numpy as np
import onnx.parser

import kernelbay
from kernelbay.graph.interpreter import Interpreter
from kernelbay.ops import fused_attention, fused_integers, fused_packed
from kernelbay.ops.fused import CHAINABLE, definitions
from kernelbay.tensors import Spec

REFERENCE = kernelbay.Runtime(backends=["ref"])
TOLERANCES = {"float64": 1e-10, "float32": 2e-4, "float16": 4e-2, "bfloat16": 3e-1}


def model_of(text, opset=21, **weights):
    """A model from ONNX's text form, with these constants. An output may be a bare name."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def plugin(*kernels, **hooks):
    hooks = {"kernels": list(kernels), **hooks}
    marked = {name: kernelbay.hookimpl(lambda *, value=value: value) for name, value in hooks.items()}
    return SimpleNamespace(**{f"kernelbay_{name}": hook for name, hook in marked.items()})


class Strict(kernelbay.Kernel):
    """The reference with a fast kernel's demands. It needs no compiling, and it checks that they are met."""

    priority = 100
    dispensable = True

    def __init__(self, qualified_name, **traits):
        self.domain, _, self.op = qualified_name.rpartition(".")
        vars(self).update(traits)

    def reshape(self, call, prepared, record, context):
        return call

    def run(self, call, inputs, outputs, context):
        for given, spec in zip([*inputs, *outputs], [*call.inputs, *call.outputs], strict=True):
            assert (given is None) == (spec is None)
            assert spec is None or ((given.shape, given.dtype) == spec[:2] and given.flags.aligned)
        present = [x for x in inputs if x is not None]
        assert not self.contiguous or all(x.flags.c_contiguous for x in inputs[1:] if x is not None)
        if self.layout == "channels_last" and self.takes_slices:
            assert all(Spec.of(x).is_slice_of_channels or not x.size for x in (inputs[0], outputs[0]))
        elif self.layout == "channels_last":
            assert all(Spec.of(x).is_channels_last or not x.size for x in (inputs[0], outputs[0]))
        else:
            assert not self.contiguous or inputs[0].flags.c_contiguous
            assert self.follows_layout or all(y.flags.c_contiguous for y in outputs)
        for y in outputs:
            for x in (x for x in present if np.shares_memory(x, y)):
                assert self.in_place and y is outputs[0]
                assert (x.ctypes.data, *Spec.of(x)[:2]) == (y.ctypes.data, *Spec.of(y)[:2])
        results = REFERENCE.run(call.op, inputs, backend="ref")
        for y, result in zip(outputs, results if isinstance(results, tuple) else [results]):
            y[...] = result


def strict_kernels():
    fused = {definition.qualified_name for definition in definitions()} - {"kernelbay.Elementwise"}
    windowed = {"Conv", "MaxPool", "AveragePool", *(name for name in fused if "Conv" in name)}
    rows = ("Softmax", "LayerNormalization", "RMSNormalization")
    moves = ("Identity", "Concat")
    return [
        *(
            Strict(op, in_place=True, follows_layout=True, takes_slices=True)
            for op in (*CHAINABLE, "kernelbay.Elementwise")
        ),
        *(Strict(op, in_place=True, contiguous=True) for op in rows),
        *(Strict(op, layout="channels_last", takes_slices="Conv" in op) for op in windowed),
        *(Strict(op, follows_layout=True, takes_slices=True) for op in moves),
        *(Strict(op) for op in ("MatMul", "Gemm", *(fused - windowed))),
        *(Strict(definition.qualified_name) for definition in fused_integers.definitions()),
        *(Strict(definition.qualified_name) for definition in fused_attention.definitions()),
        *(Strict(definition.qualified_name) for definition in fused_packed.definitions()),
        Strict("com.microsoft.MatMulNBits"),
    ]


def strict_runtime(**hooks):
    """It stands in for the built-in fast backend. `hooks` make a second one."""
    plugins = {"strict": plugin(*strict_kernels()), "mine": plugin(**hooks)}
    return kernelbay.Runtime(backends=[], plugins=plugins)


def ops_of(model, feeds=None):
    """The operators of the plan's steps, less the copies that only change a layout."""
    steps = model.explain(feeds).steps
    return [
        step.choice.call.name for step in steps if not step.outputs[0].endswith(("#plain", "#channels_last"))
    ]


def plans_of(model):
    """What the first stage of a model keeps, once it has run on one set of feed and output names."""
    (route,) = model._runner._routes.values()
    return list(route.stage_at(0)._plans.values())


def packs_of(model):
    """What kernels have made of the model's weights."""
    return [pack.prepared for pack in model._resources.planning.packs.in_use()]


def assert_matches_reference(model, feeds, tolerance=None):
    expected = Interpreter(REFERENCE, model.graph, "ref").run(feeds)
    results = model.run(feeds)
    assert_close(results, expected, tolerance)
    return results


def assert_close(results, expected, tolerance=None):
    assert list(results) == list(expected)
    for name, right in expected.items():
        got = results[name]
        assert (got.shape, got.dtype) == (right.shape, right.dtype), name
        if right.dtype.name in TOLERANCES:
            share = tolerance or TOLERANCES[right.dtype.name]
            got, right = got.astype(np.float64), right.astype(np.float64)
            atol = share * np.abs(right[np.isfinite(right)]).max(initial=1)
            np.testing.assert_allclose(got, right, rtol=0, atol=atol, err_msg=name)
        elif right.dtype.name.startswith("float"):  # NumPy does not see that a float8 is NaN.
            np.testing.assert_array_equal(got.astype(np.float32), right.astype(np.float32), err_msg=name)
        else:
            np.testing.assert_array_equal(got, right, err_msg=name)
