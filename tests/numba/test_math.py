"""The errors that `simd/math.py` and `simd/trigonometry.py` state, against float64."""

import math

import numpy as np
import pytest

from kernelbay import Op

erfc = np.vectorize(math.erfc, otypes=[float])
TINY = np.finfo(np.float32).tiny


def ulps(count, flushed_below=0.0):
    def bound(x, exact):
        unit = 2.0 ** (np.frexp(np.maximum(abs(exact), TINY))[1] - 24)
        return np.where(abs(exact) < flushed_below, flushed_below, count * unit)

    return bound


def gelu_tanh(x):
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


STATED = {
    "exp": ("Exp", np.exp, ulps(1.5)),
    "log": ("Log", np.log, ulps(2)),
    "softplus": ("Softplus", lambda x: np.logaddexp(x, 0), ulps(4)),
    "expm1": ("Elu", lambda x: np.where(x < 0, np.expm1(x), x), ulps(2)),
    "sigmoid": ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), ulps(3, flushed_below=TINY)),
    "tanh": ("Tanh", np.tanh, ulps(3)),
    "erf": ("Erf", np.vectorize(math.erf, otypes=[float]), ulps(3)),
    "gelu": ("Gelu", lambda x: x * erfc(-x / math.sqrt(2)) / 2, lambda x, _: 2e-7 * np.maximum(1, x)),
    "gelu_tanh": (Op("Gelu", approximate="tanh"), gelu_tanh, lambda x, _: 3e-7 * np.maximum(1, x)),
}
SPARSENESS = [1009, pytest.param(11, marks=pytest.mark.slow)]
RARER = {
    "Expm1": (np.expm1, 2),
    "Log1p": (np.log1p, 3),
    "Sin": (np.sin, 2.5),
    "Cos": (np.cos, 2.5),
    "Tan": (np.tan, 5),
    "Asin": (np.arcsin, 5),
    "Acos": (np.arccos, 5),
    "Atan": (np.arctan, 3.5),
    "Sinh": (np.sinh, 3),
    "Cosh": (np.cosh, 2),
    "Asinh": (np.arcsinh, 4),
    "Acosh": (np.arccosh, 4),
    "Atanh": (np.arctanh, 4),
}


def floats(step):
    """Every `step`th float32 between 2^-7 and 2^7, where the work is done, and fewer outside."""
    middle = np.arange(0x3C000000, 0x43000000, step, dtype=np.uint32)
    sizes = np.concatenate([middle, np.arange(0, 0x7F800000, 20 * step + 1, dtype=np.uint32)]).view(
        np.float32
    )
    return np.array_split(np.concatenate([sizes, -sizes]), 32)


@pytest.mark.parametrize("step", SPARSENESS)
@pytest.mark.parametrize("name", STATED)
def test_stated_error(runtime, name, step):
    assert_within(runtime, *STATED[name], floats(step))


@pytest.mark.slow
@pytest.mark.parametrize("op", RARER)
def test_stated_error_of_a_rarer_function(runtime, op):
    function, count = RARER[op]
    near_one = np.arange(0x3F800000 - 999, 0x3F800000 + 999, dtype=np.uint32).view(np.float32)
    assert_within(runtime, op, function, ulps(count), [*floats(211), near_one, -near_one])
    zeros = np.float32([0.0, -0.0])
    if op != "Acosh":
        found = runtime.run(op, [zeros], backend="numba")
        np.testing.assert_array_equal(np.signbit(found), np.signbit(function(zeros)))


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tan"])
def test_angles_that_are_nearly_whole_quarter_turns(runtime, op):
    """The remainder of such an angle loses the most digits. 16367173 · 2^72 is the worst of all floats."""
    multiples = np.float32(np.arange(1, 2**22, 7) * (np.pi / 2))
    worst = np.float32(16367173 * 2.0 ** np.arange(66, 78))
    function, count = RARER[op]
    assert_within(runtime, op, function, ulps(count), [multiples, worst])


def test_a_sine_does_not_depend_on_its_neighbours(runtime):
    x = np.random.default_rng(0).uniform(-1e6, 1e6, 4096).astype(np.float32)
    alone = runtime.run("Sin", [x], backend="numba")
    x[::4] = 1e30
    beside_huge = runtime.run("Sin", [x], backend="numba")
    np.testing.assert_array_equal(beside_huge.reshape(-1, 4)[:, 1:], alone.reshape(-1, 4)[:, 1:])


def assert_within(runtime, op, function, bound, batches):
    for x in batches:
        found = runtime.run(op, [x], backend="numba")
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
            right = (abs(found - exact) <= bound(x, exact)) | (found == exact.astype(np.float32))
            right |= np.isnan(found) & np.isnan(exact)
        assert right.all(), x[~right]


@pytest.mark.parametrize("step", SPARSENESS)
def test_exp2_nonpositive(step):
    from numba import njit

    from kernelbay_numba.simd.bridge import caster, inline
    from kernelbay_numba.simd.math import exp2_nonpositive

    floats_at = caster("float32")
    apply = inline(lambda place: place.store(exp2_nonpositive(place.load(1))))

    @njit
    def in_place(address, size):
        for position in range(size):
            apply(floats_at(address) + position)

    for x in floats(step)[16:]:
        found, exact = x.copy(), np.exp2(x.astype(np.float64))
        in_place(found.ctypes.data, found.size)
        right = abs(found - exact) <= ulps(3, flushed_below=TINY)(x, exact)
        assert right.all(), x[~right]
