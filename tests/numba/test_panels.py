"""Packing gives the same panels whatever the layout of the weights."""

import numpy as np
import pytest

from kernelbay_numba.steps.panels import as_panels

NR = 16


def misaligned(b):
    return np.frombuffer(b"\0" + b.tobytes(), b.dtype, offset=1).reshape(b.shape)


LAYOUTS = {
    "rows": lambda b: b,
    "columns": lambda b: b.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    "every other column": lambda b: b.repeat(2, axis=-1)[..., ::2],
    "reversed rows": lambda b: b[..., ::-1, :],
    "reversed columns": lambda b: b[..., ::-1],
    "one row, repeated": lambda b: np.broadcast_to(b[..., :1, :], b.shape),
    "misaligned": misaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_panels_hold_the_columns_and_then_zeros(layout, dtype):
    for shape in [(0, 32), (3, 0), (1, 1), (5, 15), (5, 16), (512, 35), (2, 3, 50)]:
        b = LAYOUTS[layout](np.random.default_rng(0).standard_normal(shape).astype(dtype))
        panels = as_panels(b, NR)
        assert panels.shape == (*shape[:-2], -(-shape[-1] // NR), shape[-2], NR)
        padded = np.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, -shape[-1] % NR)])
        for number in range(panels.shape[-3]):
            np.testing.assert_array_equal(panels[..., number, :, :], padded[..., number * NR :][..., :NR])
