"""The convolutions that `quantize` emits, in each form of words. The kit tries only this machine's forms."""

import numpy as np
import pytest

from kernelbay import Op, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("ScaledConv", 3), ("ScaledWinogradConv", 4)])
@pytest.mark.parametrize(("largest", "zero"), [(64, 9), (127, 9), (127, 0)])
def test_without_vnni(name, side, largest, zero):
    runtime = Runtime(threads=3, plugins={"numba": Plugin(AVX2)})
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (2, 36, 7, 9), np.uint8)
    w = random.integers(-largest, largest + 1, (37, 36, side, side), np.int8)
    scale = random.uniform(1e-6, 1e-5, 37).astype(np.float32)
    residual = random.integers(0, 256, (2, 37, 7, 9), np.uint8)
    inputs = [x, w, np.uint8(zero), scale, None, None, residual, 0.01, np.uint8(7), 30.0, np.uint8(0)]
    op = Op(name, domain="kernelbay", pads=[1] * 4, activation="Relu")
    ours = runtime.prepare(op, inputs, [1, 2, 3, 7, 8, 9, 10], backend="numba")(x, None, None, residual)
    right = runtime.run(op, inputs, backend="ref")
    assert right.std() > 10
    assert np.abs(ours.astype(int) - right).max() <= 1 and np.mean(ours != right) < 1e-3
