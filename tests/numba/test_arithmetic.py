"""Quotients, remainders, powers, shifts and casts, on the values that random data never reach."""

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, ops_of
from kernelbay import Op

pytestmark = pytest.mark.slow  # Nearly every test compiles a routine of its own.

SIZES = [0.0, 1e-45, 1e-40, 0.1, 0.5, 1.0, 2.0, 2.5, 3.0, 2.0**24 - 1, 2.0**24, 3e38, np.inf]
SPECIALS = np.float32([*SIZES, *(-size for size in SIZES), np.nan])


def any_floats(seed):
    """Every pattern of bits is as likely as any other."""
    return np.random.default_rng(seed).integers(0, 2**32, 20_000, np.uint32).view(np.float32)


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 41, limits.max], dtype)


def assert_same_with_signs(found, expected):
    np.testing.assert_array_equal(found, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("fmod", [0, 1])
def test_float_remainders_are_exact(runtime, fmod):
    for a, b in (np.meshgrid(SPECIALS, SPECIALS), (any_floats(0), any_floats(1))):
        with np.errstate(all="ignore"):
            expected = np.fmod(a, b) if fmod else np.mod(a, b)
        assert_same_with_signs(runtime.run(Op("Mod", fmod=fmod), [a, b], backend="numba"), expected)


def test_powers_of_special_values(runtime):
    x, y = np.meshgrid(SPECIALS, SPECIALS)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), y).astype(np.float32)
    found = runtime.run("Pow", [x, y], backend="numba")
    np.testing.assert_allclose(found, expected, rtol=2**-23)
    assert_same_with_signs(found[expected == 0], expected[expected == 0])


def test_powers_over_the_whole_range(runtime):
    x = abs(any_floats(0))
    with np.errstate(all="ignore"):
        y = (np.linspace(-150, 130, x.size) / np.log2(x)).astype(np.float32)
        expected = np.power(x.astype(np.float64), y).astype(np.float32)
    np.testing.assert_allclose(runtime.run("Pow", [x, y], backend="numba"), expected, 2**-23, 2**-149)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op", [Op("Div"), Op("Mod"), Op("Mod", fmod=1), Op("Pow")], ids=repr)
def test_integers_at_their_limits(agree, op, dtype):
    agree(op, *np.meshgrid(extremes(dtype), extremes(dtype)))


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_a_long_shift_leaves_nothing(agree, direction):
    values = np.array([0, 1, 7, 8, 63, 64, 65, 2**63, 2**64 - 1], np.uint64)
    agree(Op("BitShift", direction=direction), *np.meshgrid(values, values))


@pytest.mark.parametrize("to", [np.uint8, np.int16])
def test_a_float_wraps_round_a_narrow_integer(runtime, to):
    x = np.float32([-0.9, 0.9, 255.9, 256, -1, -129.5, 40_000, 70_000, 2.0**31, -3e38, np.inf, np.nan])
    expected = np.array([0, 0, 255, 256, -1, -129, 40_000, 70_000, 0, 0, 0, 0]).astype(to)
    np.testing.assert_array_equal(runtime.run(Op("Cast", to=np.dtype(to)), [x], backend="numba"), expected)


def test_a_mean_whose_sum_overflows(agree):
    x = np.float32([3e38, -3e38, 1e-45])
    agree("Mean", x, x)


def test_a_snake_activation_is_one_pass(runtime):
    source = model_of(
        """g (float[2, 3, 40] x) => (y) {
            a = Mul(x, alpha)  s = Sin(a)  p = Pow(s, two)  q = Div(p, alpha)  y = Add(x, q)
        }""",
        alpha=np.float32([[0.5], [2], [30]]),
        two=np.float32(2),
    )
    model = runtime.load(source)
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, 40), np.float32)}
    assert_matches_reference(model, feeds)
    assert ops_of(model, feeds) == ["Elementwise"]
