"""What the kit's small indices cannot show: many tasks, repeated and bad indices, and the order of sums."""

import numpy as np
import pytest

from kernelbay import Op, OutOfRangeError, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def indices(size, *shape):
    return random.integers(-size, size, shape)


def expanded(vector, width):
    """Indices as PyTorch's `scatter_add` and `gather` of whole rows have them."""
    return np.broadcast_to(vector, (*vector.shape[:-1], width))


def scatter_add(axis):
    return Op("ScatterElements", axis=axis, reduction="add")


CASES = {
    "gather elements": (Op("GatherElements", axis=-1), floats(5, 70, 90), indices(90, 5, 67, 101)),
    "gather, shared by heads": (
        Op("GatherElements", axis=2),
        floats(3, 70, 90),
        np.broadcast_to(indices(90, 70, 80), (3, 70, 80)),
    ),
    "gather rows": (Op("GatherElements", axis=1), floats(2, 50, 71), expanded(indices(50, 2, 900, 1), 67)),
    "gather one long row": (Op("GatherElements"), floats(3, 70_001), expanded(indices(3, 1, 1), 70_001)),
    "gather slices": (Op("GatherND", batch_dims=1), floats(2, 30, 30, 37), indices(30, 2, 3000, 2)),
    "scatter along rows": (scatter_add(1), floats(90, 31), indices(31, 85, 300), floats(85, 300)),
    "scatter down columns": (scatter_add(0), floats(31, 90), indices(31, 300, 85), floats(300, 85)),
    "scatter into a vector": (scatter_add(0), floats(31), indices(31, 9000), floats(9000)),
    "scatter rows": (scatter_add(0), floats(53, 70), expanded(indices(53, 1500, 1), 67), floats(1500, 67)),
    "scatter rows into one": (
        scatter_add(0),
        floats(1, 70),
        expanded(indices(1, 900, 1), 70),
        floats(900, 70),
    ),
    "scatter rows by batch": (
        scatter_add(1),
        floats(2, 53, 35),
        expanded(indices(53, 2, 1100, 1).astype(np.int32), 35),
        floats(2, 1100, 35),
    ),
    "the last write stays": (Op("ScatterND"), floats(9, 9, 35), indices(9, 2000, 2), floats(2000, 35)),
    "a circular cache": (
        Op("TensorScatter", mode="circular"),
        floats(4, 3, 100, 35),
        floats(4, 3, 70, 35),
        np.array([-1, 95, -200, 2**62]),
    ),
    "one hot": (Op("OneHot", axis=1), indices(12, 90, 101), np.array(9), floats(2)),
    "one hot of odd floats": (Op("OneHot"), np.float32([1.7, -1.2, np.nan, 1e30]), np.array(3), floats(2)),
    "triangle": (Op("Trilu", upper=0), floats(2, 301, 203), np.array(-17)),
    "triangle of one row": (Op("Trilu"), floats(1, 70_001), np.array(30_003)),
    "running sums": (Op("CumSum", exclusive=1, reverse=1), floats(70, 2501), np.array(0)),
    "a long range": (Op("Range"), np.array(7), np.array(-300_000), np.array(-3)),
    "quantised rows": (
        Op("GatherBlockQuantized", domain="com.microsoft", bits=2, block_size=32),
        random.integers(0, 256, (50, 27), np.uint8),
        indices(55, 700),
        floats(50, 4),
        random.integers(0, 256, (50, 1), np.uint8),
    ),
    "non-zero": (Op("NonZero"), floats(7, 91, 101) > 0.5),
    "compressed rows": (Op("Compress", axis=1), floats(2, 3001, 19), floats(2990) > 0),
    "compressed elements": (Op("Compress"), floats(301, 203), floats(301 * 203) > 1),
}


def require_the_references_bits(runtime, op, *inputs):
    with np.errstate(all="ignore"):
        expected = runtime.run(op, inputs, backend="ref")
    np.testing.assert_array_equal(runtime.run(op, inputs, backend="numba"), expected, strict=True)


@pytest.fixture(scope="module")
def runtimes():
    return [Runtime(backends=["numba"], threads=threads) for threads in (1, 2, 7)]


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_gives_the_references_bits(runtimes, case):
    for runtime in runtimes:
        require_the_references_bits(runtime, *CASES[case])


@pytest.mark.slow
def test_narrower_vectors_give_the_same_bits():
    runtime = Runtime(threads=3, plugins={"numba": Plugin(AVX2)})
    for case in CASES.values():
        require_the_references_bits(runtime, *case)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_each_reduction_of_many_rows(runtime, reduction, dtype):
    updates = (floats(1200, 35) * 2).astype(dtype)
    if dtype != "int32":
        updates[::97, 3] = np.nan
    inputs = (floats(53, 35) * 2).astype(dtype), indices(53, 1200, 1), updates
    require_the_references_bits(runtime, Op("ScatterND", reduction=reduction), *inputs)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63), 2**32])
@pytest.mark.parametrize(
    ("op", "make_indices", "updates"),
    [
        (Op("GatherElements", axis=1), lambda bad: np.array([[[0, bad]]]), None),
        (Op("GatherElements", axis=1), lambda bad: expanded(np.array([[[0], [bad]]]), 8), None),
        (Op("GatherND"), lambda bad: np.array([[0, 1], [2, bad]]), None),
        (scatter_add(1), lambda bad: np.array([[[0, bad]]]), floats(1, 1, 2)),
        (scatter_add(1), lambda bad: expanded(np.array([[[0], [bad]]]), 8), floats(1, 2, 8)),
        (Op("ScatterND"), lambda bad: np.array([[0, 1], [2, bad]]), floats(2, 8)),
    ],
)
def test_an_index_out_of_range_gets_the_references_error(runtime, op, make_indices, updates, bad):
    inputs = [floats(3, 5, 8), make_indices(bad)]
    if updates is not None:
        inputs.append(updates)
    for backend in ("ref", "numba"):
        with pytest.raises(OutOfRangeError, match=f"index {bad} is outside axis 1, of size 5"):
            runtime.run(op, inputs, backend=backend)


@pytest.mark.parametrize("start", [4, -1])
def test_an_update_must_fit_its_cache(runtime, start):
    inputs = [floats(2, 5, 8), floats(2, 2, 8), np.array([3, start])]
    with pytest.raises(OutOfRangeError, match=rf"write_indices holds {start}, which is outside \[0, 3\]"):
        runtime.run("TensorScatter", inputs, backend="numba")


def test_a_condition_may_not_hold_past_the_end(runtime):
    with pytest.raises(OutOfRangeError, match="condition holds at 3, but there are only 2"):
        runtime.run("Compress", [floats(2), np.array([True, False, False, True, False])], backend="numba")
