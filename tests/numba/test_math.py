"""The errors that `simd/math.py` states, against float64."""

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
    op, function, bound = STATED[name]
    for x in floats(step):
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
