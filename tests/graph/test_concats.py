"""Calls write straight into a Concat's result, where their kernels can."""

import pytest

from graph.helpers import assert_matches_reference, model_of, strict_runtime
from kernelbay import Runtime
from onnx_helpers import floats

WEIGHTS = {
    "w": floats(16, 16, 3, 3) / 12,
    "v": floats(16, 16, 1, 1) / 4,
    "w32": floats(16, 32, 1, 1) / 6,
    "w48": floats(16, 48, 1, 1) / 7,
    "k": floats(16, 16) / 4,
}
CONV = "Conv<pads = [1, 1, 1, 1]>"
IMAGE = "float[n, 16, h, 6] x"

# Each graph, with the number of copies that are left of its Concats on kernels that take slices.
CASES = {
    "branches": (IMAGE, f"a = {CONV}(x, w)  b = Conv(x, v)  c = Concat<axis = 1>(a, b)  y = Conv(c, w32)", 0),
    "a part is read again": (
        IMAGE,
        f"a = {CONV}(x, w)  b = {CONV}(a, w)  c = Concat<axis = -3>(a, b)  d = Conv(c, w32)  y = Mul(d, a)",
        0,
    ),
    "nested": (
        IMAGE,
        """a = Conv(x, v)  b = Tanh(a)  c = Concat<axis = 1>(a, b)  d = Conv(c, w32)
        e = Concat<axis = 1>(c, d)  y = Conv(e, w48)""",
        0,
    ),
    "a feed": (IMAGE, "a = Conv(x, v)  c = Concat<axis = 1>(x, a)  y = Conv(c, w32)", 1),
    "twice the same": (IMAGE, "a = Conv(x, v)  c = Concat<axis = 1>(a, a)  y = Conv(c, w32)", 1),
    "in two concats": (
        IMAGE,
        """a = Conv(x, v)  b = Tanh(a)  c = Concat<axis = 1>(a, b)  d = Conv(c, w32)
        e = Concat<axis = 1>(d, a)  y = Conv(e, w32)""",
        1,
    ),
    "the result is overwritten while a part lives": (
        "float[n, 16] x",
        """a = Tanh(x)  b = Exp(x)  c = Concat<axis = 1>(a, b)  d = Softmax(c)
        e = ReduceMax(d)  y = Mul(a, e)""",
        0,
    ),
    "an output": ("float[n, 16] x", "a = MatMul(x, k)  b = Softmax(x)  y = Concat<axis = 0>(a, b)", 0),
    "a part's input dies": (
        "float[n, 16] x",
        "m = MatMul(x, k)  a = Softmax(m)  b = Tanh(x)  c = Concat<axis = 0>(a, b)  y = Softmax<axis = 0>(c)",
        0,
    ),
}


def feeds_for(model, n, h):
    return {"x": floats(*[{"n": n, "h": h}.get(size, size) for size in model.inputs[0].shape])}


def copies(model, feeds):
    steps = model.explain(feeds).steps
    return [step for step in steps if step.choice.call.name == "Concat" or "#part" in step.outputs[0]]


@pytest.mark.parametrize(("inputs", "body", "copy_count"), CASES.values(), ids=CASES)
def test_only_what_cannot_be_written_in_place_is_copied(inputs, body, copy_count):
    model = strict_runtime().load(model_of(f"g ({inputs}) => (y) {{ {body} }}", **WEIGHTS))
    for n, h in [(2, 5), (3, 4), (1, 5), (1, 1), (0, 3)]:
        assert_matches_reference(model, feeds_for(model, n, h))
    assert len(copies(model, feeds_for(model, 2, 5))) == copy_count


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "body", "copy_count"), CASES.values(), ids=CASES)
def test_native_kernels_write_in_place_too(inputs, body, copy_count):
    model = Runtime(threads=2).load(model_of(f"g ({inputs}) => (y) {{ {body} }}", **WEIGHTS))
    for n, h in [(2, 5), (1, 24), (1, 1)]:
        assert_matches_reference(model, feeds_for(model, n, h))
    assert len(copies(model, feeds_for(model, 2, 5))) == copy_count


@pytest.mark.slow
def test_every_native_kernel_for_images_reads_and_writes_slices():
    source = model_of(
        f"""g ({IMAGE}) => (y) <float[4] twice = {{1, 1, 2, 1}}> {{
            a = Conv(x, v)
            b0 = {CONV}(a, w)  b = Add(b0, a)
            c0 = Conv(b, v)  c = Add(c0, a)
            d0 = Conv<pads = [1, 1, 1, 1], group = 16>(c, depthwise)  d = Add(d0, b)
            e = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(d)
            half = AveragePool<kernel_shape = [2, 1], strides = [2, 1]>(e)
            f = Resize<mode = "linear">(half, , twice)
            g = ConvTranspose<pads = [1, 1, 1, 1]>(f, w)
            all = Concat<axis = 1>(a, b, c, d, e, f, g)
            z = Conv(all, w112)  z0 = Conv(z, v)  z1 = Add(z0, c)
            z2 = {CONV}(z1, w)  z3 = Add(z2, a)
            z4 = Conv<pads = [1, 1, 1, 1], group = 16>(z3, depthwise)  y = Add(z4, d)
        }}""",
        v=WEIGHTS["v"],
        w=WEIGHTS["w"],
        depthwise=floats(16, 1, 3, 3) / 3,
        w112=floats(16, 112, 1, 1) / 10,
    )
    model = Runtime(threads=2).load(source)
    for n, h in [(2, 4), (1, 40), (1, 2)]:
        assert_matches_reference(model, feeds := feeds_for(model, n, h))
        assert copies(model, feeds) == []


def test_a_growing_cache_and_short_rows_are_concatenated_as_written():
    for inputs, body in [
        ("float[n, 16] x", "a = ReduceMax(x, zero)  y = Concat<axis = 0>(x, a)"),
        ("float[n, 2] x", "a = Tanh(x)  b = Exp(x)  y = Concat<axis = 1>(a, b)"),
    ]:
        model = strict_runtime().load(model_of(f"g ({inputs}) => (y) {{ {body} }}", zero=[0]))
        assert [step.choice.call.name for step in copies(model, feeds_for(model, 3, 0))] == ["Concat"]


def test_it_can_be_switched_off():
    inputs, body, _ = CASES["branches"]
    source = model_of(f"g ({inputs}) => (y) {{ {body} }}", **WEIGHTS)
    model = strict_runtime().load(source, disable=["concat_in_place"])
    assert len(copies(model, feeds_for(model, 1, 4))) == 1
