"""A pin holds, or raises. None is ignored."""

import numpy as np
import pytest

import kernelbay
from graph.helpers import assert_matches_reference, model_of, plugin, strict_kernels
from kernelbay import ArgumentError, NoKernelError, Runtime
from onnx_helpers import floats

FEEDS = {"x": floats(2, 3)}


def load(body, pins, calls=None):
    """The model on a fast backend, and on one whose kernels would never be chosen without a pin."""

    def logged(op, function):
        def run(x):
            calls.append(op)
            return function(x)

        return kernelbay.kernel(op, name="last", priority=-1)(run)

    last = [
        logged("NonZero", lambda x: np.array(np.nonzero(x))),
        logged("Neg", np.negative),
        logged("Identity", np.copy),
    ]
    plugins = {"fast": plugin(*strict_kernels()), "mine": plugin(*last)}
    runtime = Runtime(["fast", "ref"], plugins=plugins)
    return runtime.load(model_of(f"g (float[2, 3] x) => (y) {{ {body} }}", w=floats(3, 3)), pins=pins)


def mine(op, dtype="float32"):
    return f"mine/{op}/cpu/{dtype}/plain/last"


@pytest.mark.parametrize(
    ("op", "body"),
    [
        pytest.param("NonZero", "a = NonZero(x)  y = Abs(a)", id="its shape depends on the data"),
        pytest.param("Neg", "a = Neg(x)  y = Relu(a)", id="it could be fused"),
        pytest.param("Neg", "a = Neg(w)  y = MatMul(x, a)", id="it could be folded"),
        pytest.param("Neg", "b = Neg(x)  a = Neg(x)  y = Mul(a, b)", id="it repeats another"),
        pytest.param("Identity", "a = Identity(x)  y = Softmax(a)", id="it could be dropped"),
        pytest.param(
            "NonZero",
            """yes = Constant<value = bool {1}>()
            y = If(yes) <then_branch = t () => (a) { a = NonZero(x) },
                         else_branch = e () => (a) { a = Shape(x) }>""",
            id="another branch has its name",
        ),
    ],
)
def test_a_pin_holds(op, body, tmp_path):
    calls = []
    load(body, {}, calls).run(FEEDS)
    assert calls == []
    model = load(body, {"a": mine(op)}, calls)
    assert_matches_reference(model, FEEDS)
    model.run(FEEDS)
    assert calls == [op, op]
    assert mine(op) in [step.choice.chosen.id for step in model.explain(FEEDS).steps]
    model.save_pins(tmp_path / "pins.json", FEEDS)
    calls.clear()
    load(body, tmp_path / "pins.json", calls).run(FEEDS)
    assert calls == [op]


@pytest.mark.parametrize(
    ("pin", "body"),
    [
        pytest.param(mine("Neg"), "a = Softmax(x)  y = Softmax<axis = 0>(a)", id="a step"),
        pytest.param(mine("Neg"), "a = MatMul(x, w)  y = Relu(a)", id="fused"),
        pytest.param(mine("Neg"), "a = Abs(w)  y = MatMul(x, a)", id="folded"),
        pytest.param(mine("Neg"), "a = Transpose(x)  y = Relu(a)", id="a view"),
        pytest.param(mine("Neg"), "a = NonZero(x)  y = Abs(a)", id="run alone"),
        pytest.param(mine("Neg", "float64"), "a = Neg(x)  y = Relu(a)", id="another dtype"),
    ],
)
def test_a_pin_of_another_operators_kernel_raises(pin, body):
    model = load(body, {"a": pin})
    for _ in range(2):
        with pytest.raises(NoKernelError, match=pin):
            model.run(FEEDS)


def test_a_pin_on_an_operator_without_kernels_is_refused_at_load():
    with pytest.raises(ArgumentError, match="SequenceConstruct, an operator that runs on no kernel"):
        load("a = SequenceConstruct(x)  y = ConcatFromSequence<axis = 0>(a)", {"a": mine("Neg")})


@pytest.mark.parametrize("disable", [(), ["dead_nodes"]])
def test_saved_pins_open_even_if_they_name_a_node_that_no_output_needs(tmp_path, disable):
    runtime = Runtime(["fast", "ref"], plugins={"fast": plugin(*strict_kernels())})
    source = model_of("g (float[2, 3] x) => (y) { a = Softmax(x)  y = Relu(x) }")
    path = tmp_path / "pins.json"
    runtime.load(source, disable=["dead_nodes"]).save_pins(path)
    assert '"a"' in path.read_text()
    assert_matches_reference(runtime.load(source, disable=disable, pins=path), FEEDS)


def test_a_pin_on_a_later_output_holds():
    reference = "ref/Split/cpu/float32/plain/numpy"
    model = load("b, a = Split<num_outputs = 2>(x)  y = Add(a, b)", {"a": reference})
    assert model.explain(FEEDS).steps[0].choice.chosen.id == reference


def test_saved_pins_on_fused_steps_hold_beside_a_new_backend_that_would_keep_them_apart(tmp_path):
    source = model_of("g (float[2, 3] x) => (y) { n = LayerNormalization(x, w)  y = Add(n, w) }", w=floats(3))
    Runtime(["ref"]).load(source).save_pins(tmp_path / "pins.json")
    newcomer = plugin(kernelbay.kernel("Add", name="first", priority=999)(lambda a, b: a + b))
    runtime = Runtime(["new", "ref"], plugins={"new": newcomer})
    assert len(runtime.load(source).explain(FEEDS).steps) == 2
    [step] = runtime.load(source, pins=tmp_path / "pins.json").explain(FEEDS).steps
    assert step.choice.chosen.id == "ref/LayerNormalization/cpu/float32/plain/numpy"
