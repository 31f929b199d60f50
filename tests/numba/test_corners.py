"""Shapes, strides and values that take paths of their own."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from kernelbay import Op, OutOfRangeError, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin

ROUNDS = [150, pytest.param(5000, marks=pytest.mark.slow)]


def scattered(random, shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact, with each axis in any order, direction and step."""
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 1, 1, -1, 2, -3, 0], len(shape))
    if random.random() < 0.3:
        order, steps = np.arange(len(shape)), np.ones(len(shape), int)
    sizes = [shape[axis] * abs(steps[axis]) + int(random.integers(2)) if steps[axis] else 1 for axis in order]
    array = random.integers(-4, 5, sizes).astype(dtype).transpose(np.argsort(order))
    array = array[(*(slice(None, None, step or 1) for step in steps), ...)]
    return np.broadcast_to(array[(*map(slice, shape), ...)], shape)


def some_shape(random, rank, sizes=(0, 1, 1, 1, 2, 2, 3, 3, 5, 17, 17, 33, 70)):
    shape = tuple(map(int, random.choice(sizes, rank)))
    return shape if np.prod(shape) < 200_000 else some_shape(random, rank)


def thinned(random, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(1 if random.random() < 0.3 else size for size in shape[random.integers(len(shape) + 1) :])


@pytest.mark.parametrize("rounds", ROUNDS)
def test_products_of_any_strides(runtime, agree, rounds):
    random = np.random.default_rng(0)
    for _ in range(2 * rounds):
        m, k, n = map(int, random.choice([0, 1, 1, 1, 1, 2, 7, 13, 16, 64, 67, 130, 800], 3))
        batch = some_shape(random, random.integers(3), (1, 2, 3)) if m * k * n < 10**6 else ()
        a = scattered(random, (*thinned(random, batch), m, k) if random.random() < 0.9 else (k,))
        b = scattered(random, (*thinned(random, batch), k, n) if random.random() < 0.9 else (k,))
        agree("MatMul", a, b)
        prepared = runtime.prepare("MatMul", [a, b], constants=[1], backend="numba")
        np.testing.assert_array_equal(prepared(a), a @ b, strict=True)
        if a.ndim == b.ndim == 2:
            agree(Op("Gemm", transB=1, alpha=0.5), a, b.T, scattered(random, thinned(random, (m, n))))


@pytest.mark.parametrize("rounds", ROUNDS)
def test_walks_of_any_strides(agree, rounds):
    random = np.random.default_rng(1)
    for _ in range(rounds):
        shape = some_shape(random, random.integers(1, 5))
        x, axis = scattered(random, shape), int(random.integers(-len(shape), len(shape)))
        axes = [axis for axis in range(x.ndim) if random.random() < 0.5]
        agree("Add", x, scattered(random, thinned(random, shape)))
        agree(Op("Transpose", perm=random.permutation(x.ndim).tolist()), x)
        agree(Op("Reshape", shape=shape[::-1], allowzero=1), x)
        agree(Op("Flatten", axis=axis), x)
        agree(Op("Expand", shape=shape), scattered(random, thinned(random, shape)))
        agree(Op("Slice", starts=[-2], ends=[-99], axes=[axis], steps=[-2]), x)
        agree(Op("Split", split=[shape[axis] // 2, -(-shape[axis] // 2)], axis=axis, outputs=2), x)
        agree(Op("Concat", axis=axis), x, x.take([], axis), scattered(random, shape))
        agree(Op("Softmax", axis=axis), x, tolerance=1e-6)
        if x.size:
            agree(Op("Gather", axis=axis), x, scattered(random, (2, 3), np.int64) % shape[axis] - 1)
            agree(Op("ReduceSum", axes=axes), x)
            agree(Op("ReduceMax", axes=axes, keepdims=0), x)
            scale, bias = (scattered(random, thinned(random, shape[axis:])) for _ in range(2))
            agree(Op("LayerNormalization", axis=axis), x, scale, bias, tolerance=1e-4)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_attention_of_any_strides(agree, rounds):
    random = np.random.default_rng(2)
    for _ in range(rounds // 2):
        batch, heads = some_shape(random, 2, (1, 2, 3))
        queries, depth, keys, width = map(int, random.choice([1, 1, 5, 16, 33, 70], 4))
        shared = int(random.choice([1, heads]))
        shapes = (batch, heads, queries, depth), (batch, shared, depth, keys), (batch, shared, keys, width)
        mask = scattered(random, thinned(random, (batch, heads, queries, keys)))
        masks = [None, mask, np.where(mask < 0, -np.inf, mask)]
        flags = {name: int(random.integers(2)) for name in ("zero_nan", "heads_last")}
        op = Op("FusedAttention", domain="kernelbay", scale=0.125, **flags)
        agree(op, *(scattered(random, shape) for shape in shapes), masks[random.integers(3)], tolerance=1e-5)


def test_an_empty_sum_leaves_the_epilogue(agree):
    agree(Op("Gemm", beta=2.0), np.ones((3, 0), "f4"), np.ones((0, 5), "f4"), np.arange(5, dtype="f4"))


def test_another_instruction_set(agree):
    random, runtime = np.random.default_rng(3), Runtime(plugins={"numba": Plugin(AVX2)})
    agree("MatMul", scattered(random, (37, 400)), scattered(random, (400, 43)), on=runtime)


@pytest.mark.parametrize("backend", ["numba", "ref"])
@pytest.mark.parametrize("to", [np.int32, np.int64])
def test_casts_to_wide_integers_saturate(runtime, backend, to):
    low, high = np.iinfo(to).min, np.iinfo(to).max
    x = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, high + 1, low, 2**30, -1.9], np.float32)
    found = runtime.run(Op("Cast", to=np.dtype(to)), [x], backend=backend)
    assert found.tolist() == [0, high, low, high, low, high, low, 2**30, -1]


@pytest.mark.parametrize("bounds", [(), (None, 1.0), (-1.0,), (2.0, 1.0), (np.nan, 1.0)], ids=str)
def test_clip_bounds(agree, bounds):
    agree("Clip", np.array([-np.inf, -3, 0.5, 3, np.inf, np.nan], np.float32), *bounds)


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
def test_a_bad_index_among_many_tasks_is_named(runtime, agree, index):
    table, indices = np.ones((5, 64), np.float32), np.zeros(9000, np.int64)
    indices[-7] = index
    with pytest.raises(OutOfRangeError, match=f"index {index} is outside"):
        runtime.run("Gather", [table, indices], backend="numba")
    agree("Gather", table, indices[:-7])


@pytest.fixture(scope="module")
def vast():
    """Over 2^31 floats. Pages that are never written take no memory."""
    try:
        return np.zeros(2**31 + 2**22, np.float32)
    except MemoryError:
        pytest.skip("needs 8 GB of address space")


def test_rows_that_lie_past_2_to_the_31(vast, agree):
    x = as_strided(vast, (17, 80), (4 * (2**27 + 1), 4))
    x[:] = np.random.default_rng(4).integers(-4, 5, x.shape)
    dense = x.copy()
    for a, b in [(x, dense.T.copy()), (dense.T.copy(), x), (dense, x.T), (x, dense[0]), (dense[:, 0], x)]:
        agree("MatMul", a, b)
    agree("Add", x, x[::-1])
    agree("Transpose", x)
    agree(Op("Concat", axis=1), x, x[:, ::2])
    agree(Op("FusedAttention", domain="kernelbay"), x, x.T, x, x[:, :17], tolerance=1e-5)
    x[:] = 0


def test_a_table_of_over_2_to_the_31_elements(vast, runtime):
    vast[-3] = 7
    assert runtime.run("Gather", [vast, [vast.size - 3, -3, 0]], backend="numba").tolist() == [7, 7, 0]
    assert runtime.run(Op("Slice", starts=[vast.size - 3], ends=[-1]), [vast], backend="numba").tolist() == [
        7,
        0,
    ]
    vast[-3] = 0


@pytest.mark.slow
def test_every_one_of_over_2_to_the_31_elements(vast, runtime):
    vast[[0, 2**31 + 1, -1]] = 1, 2, 4
    rows = vast.reshape(-1, 2**11)
    assert runtime.run("ReduceSum", [vast], backend="numba") == 7
    assert runtime.run(Op("ReduceSum", axes=[0]), [rows], backend="numba")[0, [0, 1, -1]].tolist() == [
        1,
        2,
        4,
    ]
    product = runtime.run("MatMul", [rows, np.ones((2**11, 2), np.float32)], backend="numba")
    assert product[[0, 2**20, -1], 1].tolist() == [1, 2, 4]
    above = runtime.run("Greater", [vast, 1.5], backend="numba")
    assert np.flatnonzero(above).tolist() == [2**31 + 1, vast.size - 1]
    vast[[0, 2**31 + 1, -1]] = 0


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("colours", [3, *(pytest.param(count, marks=pytest.mark.slow) for count in (2, 4))])
@pytest.mark.parametrize("isa", [None, pytest.param(AVX2, marks=pytest.mark.slow)], ids=["host", "avx2"])
def test_taking_a_pictures_colours_apart(isa, colours, dtype):
    runtime = Runtime(threads=2, plugins={"numba": Plugin(isa)}, fallback="raise")
    for width in (128, 129, 191, 20_001):
        picture = np.random.default_rng(0).integers(256, size=(2, width, colours)).astype(dtype)
        planes = runtime.run(Op("Transpose", perm=[0, 2, 1]), [picture])
        np.testing.assert_array_equal(planes, picture.transpose(0, 2, 1))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("uint8", marks=pytest.mark.slow)])
def test_concat_of_short_rows_of_every_width(agree, dtype):
    random = np.random.default_rng(0)
    parts = [random.integers(256, size=(3, 1500, width)).astype(dtype) for width in range(1, 10)]
    agree(Op("Concat", axis=2), *parts)


@pytest.mark.parametrize(
    ("colours", "dtype"),
    [
        (3, "float32"),
        pytest.param(2, "int64", marks=pytest.mark.slow),
        pytest.param(3, "uint8", marks=pytest.mark.slow),
        pytest.param(4, "int16", marks=pytest.mark.slow),
    ],
)
def test_planes_are_interleaved(agree, colours, dtype):
    picture = np.random.default_rng(0).integers(100, size=(2, colours, 150, 141)).astype(dtype)
    to_channels_last = Op("Transpose", perm=[0, 2, 3, 1])
    agree(to_channels_last, picture)
    agree(to_channels_last, picture[..., 3:-3])


@pytest.mark.parametrize("size", [5, 200, 2100])
def test_rows_that_are_normalised_in_groups(agree, size):
    x = np.random.default_rng(0).standard_normal((37, size), np.float32)
    x += np.arange(37, dtype=np.float32)[:, None]
    agree(Op("LayerNormalization", outputs=3), x, x[0], x[1], tolerance=1e-4)
