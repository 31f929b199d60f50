"""However an array lies in memory, the default kernel of every operator gives the same answer."""

from contextlib import suppress
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelbay import DTypeError, Op, kernel, runtime
from kernelbay.ops import Random, dtype_named


def transposed(x):
    return np.array(x, order="F")


def sliced(x):
    return np.stack([x, x, x], axis=-1)[..., 1]


def reversed_(x):
    return np.flip(np.flip(x).copy()) if x.ndim else x


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    odd = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8), offset=1)
    odd[...] = x
    return odd


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def each(layout, inputs):
    return [layout(x) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" else x for x in inputs]


def draw(given, formal, preferred, rng):
    if not isinstance(given, Random):
        return given
    dtype = dtype_named(preferred if preferred in formal.dtypes else formal.dtypes[0])
    low, high = (-2 if given.low is None else given.low), (2 if given.high is None else given.high)
    if dtype.kind == "f":
        return np.array(rng.uniform(low, high, given.shape), dtype)
    return np.array(rng.integers(low, high, given.shape, endpoint=True)).astype(dtype)


def calls_of(definition):
    """The first and last of its cases, with the fullest, an empty one and a 0-d one if it has them."""
    cases = list(islice(definition.cases(), 200))
    shapes = [next((x.shape for x in case.inputs if isinstance(x, Random)), (1,)) for case in cases]
    picked = {0, len(cases) - 1, max(range(len(cases)), key=lambda i: sum(size > 1 for size in shapes[i]))}
    picked |= set([i for i, shape in enumerate(shapes) if 0 in shape][:1])
    picked |= set([i for i, shape in enumerate(shapes) if not shape][:1])
    rng = np.random.default_rng(0)
    for case in (cases[i] for i in sorted(picked)):
        op = Op(definition.name, domain=definition.domain, outputs=case.outputs, **case.attributes)
        yield op, inputs_of(definition, op, case, rng)


def inputs_of(definition, op, case, rng):
    """In float32 if that will do. Attributes may ask for another dtype, as a table's keys do."""
    allowed = definition.inputs[0].dtypes if definition.inputs else ()
    for dtype in ("float32", *allowed):
        inputs = [draw(given, definition.input_at(p), dtype, rng) for p, given in enumerate(case.inputs)]
        with suppress(DTypeError):
            runtime.explain(op, inputs)
            return inputs
    pytest.fail(f"{op} takes its case in no dtype")


def assert_same(actual, expected, label):
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    for got, wanted in pairs:
        assert type(got) is np.ndarray
        if wanted.dtype.kind == "f":  # a sum may be taken in another order
            assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True, err_msg=label)
        else:
            assert_array_equal(got, wanted, strict=True, err_msg=label)


DEFINITIONS = [found for found in runtime.registry.catalog if found.family != "random" and any(found.cases())]


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda definition: definition.name)
def test_layout_does_not_change_the_reference(ref, definition):
    assert_layouts_agree(ref, definition)


QUICK = ("Add", "MatMul")  # each of the others would compile code of its own


@pytest.mark.parametrize(
    "definition",
    [pytest.param(found, marks=() if found.name in QUICK else pytest.mark.slow) for found in DEFINITIONS],
    ids=lambda definition: definition.name,
)
def test_layout_does_not_change_the_default_kernel(definition):
    assert_layouts_agree(runtime, definition)


def assert_layouts_agree(runtime, definition):
    for op, clean in calls_of(definition):
        before = each(np.copy, clean)
        expected = runtime.run(op, clean)
        for layout in (np.copy, transposed, sliced, reversed_, read_only, unaligned, byte_swapped):
            assert_same(runtime.run(op, each(layout, clean)), expected, f"{op} {layout.__name__}")
        for given, saved in zip(clean, before):
            if isinstance(given, np.ndarray):
                assert given.tobytes() == saved.tobytes(), f"{op} wrote to an input"

        first = clean[0] if clean and definition.inputs[0].role == "data" else None
        if isinstance(first, np.ndarray) and first.ndim:
            stretched = np.broadcast_to(first[:1], first.shape)
            expected = runtime.run(op, [stretched.copy(), *clean[1:]])
            assert_same(runtime.run(op, [stretched, *clean[1:]]), expected, f"{op} broadcast")


def test_empty_and_0d_arrays():
    none, two = np.empty((3, 0), np.float32), np.array(2, np.float32)
    assert_same(runtime.run("MatMul", [none, none.T]), np.zeros((3, 3), np.float32), "no depth")
    assert_same(runtime.run("Add", [none, two]), none, "empty")
    assert_same(runtime.run("Add", [two, two[()]]), np.array(4, np.float32), "0-d")


def test_an_unaligned_array_is_copied_even_after_an_aligned_one_of_its_shape(runtime_with):
    runtime = runtime_with(kernel("Neg")(lambda x: np.full_like(x, x.flags.aligned and x.dtype.isnative)))
    x = np.zeros(4, np.float32)
    for given in (x, x, unaligned(x), byte_swapped(x)):
        assert runtime.run("Neg", [given]).all()
