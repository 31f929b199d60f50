"""Each rule on a graph that it should rewrite, and on near misses that it must leave. All must stay right."""

import sys

import numpy as np
import pytest

from graph.helpers import (
    REFERENCE,
    assert_close,
    assert_matches_reference,
    model_of,
    ops_of,
    strict_runtime,
)
from graph.rule_cases import CASES, OWN_TYPES, USUAL_TYPES, VARIANTS, Types, as_type, feeds_of, graph_of
from kernelbay import ArgumentError, DTypeError, Runtime, ShapeError
from kernelbay.graph.interpreter import Interpreter
from kernelbay.rewrite import either, node, rules
from kernelbay.rewrite.builtin import RULES
from kernelbay.tensors import EVERY, FLOATS, STRING

RUNTIME = strict_runtime()


def fires(name, text, monkeypatch):
    replaced, apply, replace = [], rules._apply, rules.replace

    def watched_apply(tracer, rule, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(rules, "replace", lambda *given: replace(*given) and not replaced.append(rule.name))
            apply(tracer, rule, *arguments)

    types = OWN_TYPES.get(name, USUAL_TYPES)
    with monkeypatch.context() as patch:
        patch.setattr(rules, "_apply", watched_apply)
        assert_matches_reference(RUNTIME.load(graph_of(text, types)), feeds_of(types))
    return name in replaced


def graphs_for(name):
    return [CASES[name][0], *VARIANTS.get(name, ())]


def operators_in(pattern):
    if isinstance(pattern, either):
        return {op for choice in pattern.choices for op in operators_in(choice)}
    if isinstance(pattern, node):
        return {*pattern.ops, *(op for operand in pattern.inputs for op in operators_in(operand))}
    return set()


def test_every_rule_has_a_case():
    assert set(CASES) == {rule.name for rule in RULES}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_operator_of_a_pattern_is_in_a_case(rule):
    """The fused operators are left out, since only other rules make them."""
    texts = " ".join(graphs_for(rule.name))
    for op in operators_in(rule.pattern):
        assert op.startswith("kernelbay.") or f"{op}(" in texts or f"{op}<" in texts, op


@pytest.mark.parametrize("name", CASES)
def test_a_rule_and_its_near_misses(name, monkeypatch):
    text, *edits = CASES[name]
    assert fires(name, text, monkeypatch)
    for old, new in edits:
        assert old in text
        assert not fires(name, text.replace(old, new, 1), monkeypatch), new


def roles_of(dtype, text):
    """Each way in which a graph can hold the dtype: in its plain tensors, its activations or its weights."""
    yield Types(real=dtype)
    if "zp" in text or "table" in text:
        yield Types(levels=dtype)
    if "table" in text:
        yield Types(real=dtype, levels="int4")
    if "w8" in text or "filters8" in text:
        yield from (Types(weights=dtype), Types(levels=dtype, weights=dtype))


def is_valid_and_right(text, types):
    """Hold the plan to the plain reference, unless the operators themselves refuse these dtypes."""
    source, feeds = graph_of(text, types), feeds_of(types)
    # Without widening, the rules get to see half precision.
    model = RUNTIME.load(source, disable=["widening"])
    try:
        expected = Interpreter(REFERENCE, model.graph, "ref").run(feeds)
    except (DTypeError, ShapeError, ArgumentError):
        return False
    try:
        assert_close(model.run(feeds), expected)
    except Exception as error:
        error.add_note(f"{text} in {types}")
        raise
    return True


@pytest.mark.parametrize(
    "dtype",
    [
        dtype if dtype in ("int32", "int4") else pytest.param(dtype, marks=pytest.mark.slow)
        for dtype in EVERY
        if dtype not in STRING  # A plan never holds text.
    ],
)
def test_every_rule_on_every_dtype_that_its_operators_take(dtype):
    texts = dict.fromkeys(text for name in CASES for text in graphs_for(name))
    tried = [is_valid_and_right(text, types) for text in texts for types in roles_of(dtype, text)]
    assert any(tried)


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_is_a_valid_graph(name):
    """One that every dtype refuses would pass the test above without being tried."""
    for text in VARIANTS[name]:
        assert any(is_valid_and_right(text, types) for types in (USUAL_TYPES, Types(levels="int4"))), text


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "int64"])
@pytest.mark.parametrize("weights", ["float16", "bfloat16", "int8"])
def test_narrowing_rounds_only_float32(dtype, weights):
    table = as_type(np.random.default_rng(0).standard_normal((128, 256)), dtype)
    source = model_of(
        "g (int64[2] i) => (y) { rows = Gather(table, i)  y = MatMul(rows, w) }", table=table, w=table.T
    )
    feeds = {"i": np.array([3, -1])}
    got = Runtime(["ref"], weights=weights).load(source).run(feeds)
    expected = REFERENCE.load(source).run(feeds)
    assert_close(got, expected, tolerance=0.02)
    assert np.array_equal(got["y"], expected["y"]) == (dtype != "float32")


def lines_run_in_planning(source, types):
    """Count the lines of Python that a first run executes. Repeated nodes are kept apart."""
    model, count = RUNTIME.load(source, disable=["repeated_nodes"]), 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    feeds = {value.name: feeds_of(types)[value.name] for value in model.inputs}
    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        model.run(feeds)
    finally:
        sys.settrace(earlier)
    return count


def assert_linear(build, size, types=USUAL_TYPES):
    """Equal steps in size must cost about the same. What every size costs cancels out."""
    lines_run_in_planning(build(2), types)  # This fills the runtime's caches.
    small, medium, large = (lines_run_in_planning(build(size * factor), types) for factor in (1, 2, 3))
    assert large - medium < 1.01 * (medium - small)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_planning_is_linear_in_the_matches_of_a_rule(name, monkeypatch):
    monkeypatch.setattr("kernelbay.rewrite.builtin.projections._MOST_READERS", 4)
    types = OWN_TYPES.get(name, USUAL_TYPES)
    assert_linear(lambda copies: graph_of(CASES[name][0], types, copies), 12, types)


def fan_out(shared, each, size):
    nodes = " ".join(f"y{k} = {each}" for k in range(size))
    return f"g (float[6, 6] m) => ({', '.join(f'y{k}' for k in range(size))}) {{ {shared} {nodes} }}"


def chain_of_reshapes(size):
    nodes = " ".join(f"t{k + 1} = Flatten<axis = {2 * (k % 2)}>(t{k})" for k in range(size))
    return f"g (float[6, 6] m) => (t{size}) {{ t0 = Relu(m) {nodes} }}"


def fan_in(each, size):
    nodes = " ".join(f"t{k} = {each}" for k in range(size))
    parts = ", ".join(f"t{k}" for k in range(size))
    return f"g (float[6, 6] m) => (y) {{ {nodes} y = Concat<axis = 0>({parts}) }}"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(lambda size: fan_out("", "MatMul(m, w)", size), id="products of one tensor"),
        pytest.param(
            lambda size: fan_out("t = Transpose(m)", "Transpose(t)", size), id="a shared inner value"
        ),
        pytest.param(lambda size: fan_in("Identity(m)", size), id="one reader of many"),
        pytest.param(chain_of_reshapes, id="a chain that collapses"),
    ],
)
def test_planning_is_linear_in_the_size_of_a_graph(text, monkeypatch):
    monkeypatch.setattr(rules, "_MOST_NODES", 4)
    assert_linear(lambda size: model_of(text(size), w=np.eye(6, dtype=np.float32)), 40)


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
