"""The operators that `quantize` emits, at the edges where x86's multiply-add of bytes would saturate."""

import numpy as np
import pytest

from graph.helpers import REFERENCE, model_of
from kernelbay import Runtime

RUNTIME = Runtime(backends=["numba"])


@pytest.mark.parametrize("largest", [64, 65, 128])
@pytest.mark.parametrize(
    ("call", "x_shape", "w_shape"),
    [
        ('ScaledMatMul(x, w, zero, "", one)', (13, 130), (130, 20)),
        ("ScaledWinogradConv(x, w, zero, one)", (1, 36, 5, 5), (20, 36, 4, 4)),
    ],
    ids=["product", "winograd"],
)
def test_sums_of_the_largest_levels_are_exact(call, x_shape, w_shape, largest):
    random = np.random.default_rng(0)
    weights = random.choice([-largest, min(largest, 127)], w_shape).astype(np.int8)
    source = model_of(
        f"g (uint8{list(x_shape)} x) => (y) {{ y = kernelbay.{call} }}",
        w=weights,
        zero=np.uint8(0),
        one=np.float32(1),
    )
    source.opset_import.add(domain="kernelbay", version=1)
    model = RUNTIME.load(source)
    for levels in ([255], [0, 1, 128, 255], [127, 128, 129]):
        feeds = {"x": random.choice(levels, x_shape).astype(np.uint8)}
        np.testing.assert_array_equal(model.run(feeds)["y"], REFERENCE.load(source).run(feeds)["y"])
    assert not model.fallbacks
