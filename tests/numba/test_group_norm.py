"""Normalisation by groups beyond the conformance kit: large means, threads and fusion."""

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, ops_of
from kernelbay import Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin
from onnx_helpers import floats

pytestmark = pytest.mark.slow


def normalizer(runtime, layout, scale, bias):
    """A model in which the normalisation meets its image in this layout."""
    order = "[0, 2, 1]" if layout == "channels_last" else "[0, 1, 2]"
    source = f"""g (float[n, a, b] x) => (y) {{
        image = Transpose<perm = {order}>(x)  normal = InstanceNormalization(image, scale, bias)
        y = Transpose<perm = {order}>(normal)
    }}"""
    model = runtime.load(model_of(source, scale=scale, bias=bias))
    if layout == "plain":
        return lambda x: model.run({"x": x})["y"]
    return lambda x: model.run({"x": x.swapaxes(1, 2).copy()})["y"].swapaxes(1, 2)


@pytest.mark.parametrize("isa", [None, AVX2], ids=["host", "avx2"])
@pytest.mark.parametrize("layout", ["plain", "channels_last"])
def test_a_large_mean_costs_no_digits_and_threads_change_no_bit(isa, layout):
    x = floats(2, 19, 9001) + np.float32(10) ** (np.arange(19, dtype=np.float32) % 7)[:, None]
    x[1, 3] = 1234.567
    x[1, 5, 77] = np.inf
    scale, bias = floats(19), floats(19)
    alone, shared = (
        normalizer(Runtime(threads=threads, plugins={"numba": Plugin(isa)}), layout, scale, bias)(x)
        for threads in (1, 5)
    )
    wide = x.astype(np.float64)
    with np.errstate(invalid="ignore"):
        normal = (wide - wide.mean(axis=2, keepdims=True)) / np.sqrt(wide.var(axis=2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(alone, normal * scale[:, None] + bias[:, None], rtol=2e-6, atol=2e-6)
    np.testing.assert_array_equal(shared, alone)


def test_pytorchs_group_norm_and_silu_are_one_step(runtime):
    source = model_of(
        """g (float[n, 16, h, 6] x) => (y) <int64[3] grouped = {0, 4, -1}> {
            a = Conv(x, w)  b = Reshape(a, grouped)  c = InstanceNormalization(b, ones, zeros)
            shape = Shape(a)  d = Reshape(c, shape)  e = Mul(d, scale)  f = Add(e, bias)
            gate = Sigmoid(f)  g = Mul(f, gate)  y = Conv(g, w)
        }""",
        w=floats(16, 16, 1, 1) / 4,
        ones=np.ones(4, np.float32),
        zeros=np.zeros(4, np.float32),
        scale=floats(16, 1, 1),
        bias=floats(16, 1, 1),
    )
    model = runtime.load(source)
    for shape in [(1, 16, 100, 6), (3, 16, 5, 6)]:
        assert_matches_reference(model, feeds := {"x": floats(*shape)})
    assert ops_of(model, feeds) == ["Conv", "FusedGroupNorm", "Conv"]
