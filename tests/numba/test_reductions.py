"""Reductions and normalisations on values that overflow a careless sum."""

import numpy as np
import pytest

from kernelbay import Op

pytestmark = pytest.mark.slow  # Nearly every test compiles a routine of its own.


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
def test_integers_at_their_limits(agree, op):
    limits = np.iinfo(np.int32)
    agree(op, np.int32([[limits.max] * 3, [limits.min] * 3, [-1, -2, -4]]), [1])


@pytest.mark.parametrize("size", [1e-30, 8e37])
@pytest.mark.parametrize(
    "op", [Op("LpNormalization"), Op("MeanVarianceNormalization", axes=[1], epsilon=0.0)], ids=repr
)
def test_squares_beyond_float32(agree, op, size):
    agree(op, np.float32([[1, 2, 4]]) * np.float32(size), tolerance=1e-6)


def test_log_sum_exp_of_large_and_infinite_values(agree):
    x = np.float32([[1e4, 1e4], [-1e4, -1e4], [-np.inf, -np.inf], [np.inf, 1], [-np.inf, 1], [np.nan, 1]])
    agree("ReduceLogSumExp", x, [1], tolerance=1e-6)
