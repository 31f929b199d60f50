"""Convolution beyond the conformance kit: the choice of kernel, and layouts."""

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of
from kernelbay import ArgumentError, Op, ShapeError
from kernelbay.dispatch import layouts
from onnx_helpers import floats

SAME = Op("Conv", pads=[1, 1, 1, 1])


@pytest.mark.parametrize(
    ("x", "w", "attributes", "name"),
    [
        ((1, 3, 96, 96), (32, 3, 3, 3), {}, "few_channels"),
        ((1, 48, 40, 40), (48, 48, 3, 3), {}, "winograd_f4x3"),
        ((1, 384, 8, 8), (384, 384, 3, 3), {}, "winograd_f2x3"),
        ((1, 48, 40, 40), (48, 48, 5, 5), {}, "winograd_f2x5"),
        ((1, 32, 8, 24, 24), (32, 32, 3, 3, 3), {}, "winograd_f4x3"),
        ((1, 48, 44, 44), (48, 48, 3, 3), {"dilations": [2, 2]}, "winograd_f4x3"),
        ((1, 128, 900), (128, 128, 11), {"dilations": [3]}, "winograd_1d_f4x3"),
        ((1, 384, 3, 3), (384, 384, 3, 3), {}, "direct"),
        ((1, 48, 40, 40), (48, 48, 3, 3), {"strides": [2, 2]}, "direct"),
        ((1, 48, 40, 40), (48, 48, 1, 1), {}, "gemm"),
        ((1, 48, 20, 20), (48, 1, 7, 7), {"group": 48}, "depthwise"),
    ],
)
def test_the_cost_model(runtime, x, w, attributes, name):
    choice = runtime.explain(Op("Conv", **attributes), [floats(*x), floats(*w)], constants=[1])
    assert choice.chosen.id.endswith(f"/channels_last/{name}")


def test_a_wide_image_keeps_the_layout_that_it_comes_in(runtime):
    x = floats(1, 20, 40, 40)
    for op, weights in [
        (Op("Conv", group=20), [floats(20, 1, 3, 3)]),
        (Op("MaxPool", kernel_shape=[2, 2]), []),
    ]:
        assert runtime.explain(op, [x, *weights]).chosen.id.endswith("/plain/planes")
        channels_last = floats(1, 40, 40, 20).transpose(0, 3, 1, 2)
        assert "/channels_last/" in runtime.explain(op, [channels_last, *weights]).chosen.id


@pytest.mark.slow
@pytest.mark.parametrize("storage_order", [0, 1])
def test_the_indices_of_ties_and_of_values_that_are_not_finite(agree, storage_order):
    x = np.random.default_rng(0).choice(
        np.float32([-np.inf, 0, 1, np.nan]), (2, 3, 150, 71), p=[0.7, 0.1, 0.15, 0.05]
    )
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    agree(Op("MaxPool", outputs=2, storage_order=storage_order, **window), x)


def test_a_channels_last_view_is_not_copied_and_the_result_is_row_major(runtime):
    x, w = floats(1, 9, 9, 20).transpose(0, 3, 1, 2), floats(8, 20, 3, 3)
    request = runtime.request(SAME, [x, w])
    executable = runtime.dispatcher.bind(request.call, runtime.explain(SAME, [x, w]).chosen)
    assert isinstance(executable, layouts.ChannelsLastExecutable) and not executable._converted
    y = runtime.run(SAME, [x, w])
    assert y.flags.c_contiguous
    np.testing.assert_array_equal(y, runtime.run(SAME, [x.copy(order="C"), w]))


def test_a_network_changes_layout_only_at_its_edges(runtime):
    source = model_of(
        """g (float[n, 16, h, w] x) => (y)
        <float[4] twice = {1, 1, 2, 2}, int64[8] ring = {0, 0, 1, 1, 0, 0, 1, 1}> {
            a0 = Conv<pads = [1, 1, 1, 1]>(x, dense)  a1 = BatchNormalization(a0, b, b, b, variance)
            a = HardSwish(a1)
            s0 = GlobalAveragePool(a)  s1 = Conv(s0, point, b)  s2 = Sigmoid(s1)  s = Mul(a, s2)
            p0 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)  p1 = LRN<size = 3>(p0)
            p2 = Pad<mode = "reflect">(p1, ring)  p3 = Conv<group = 16>(p2, depthwise)
            p4 = GroupNormalization<num_groups = 4>(p3, b, b)  p = Resize<mode = "linear">(p4, , twice)
            c = Concat<axis = 1>(p, a)  y = ConvTranspose<strides = [2, 2]>(c, up)
        }""",
        **{
            "dense": floats(16, 16, 3, 3) / 9,
            "point": floats(16, 16, 1, 1),
            "depthwise": floats(16, 1, 3, 3),
        },
        **{"up": floats(32, 3, 2, 2), "b": floats(16), "variance": np.ones(16, np.float32)},
    )
    model = runtime.load(source)
    for shape in [(1, 16, 8, 12), (2, 16, 22, 10), (2, 16, 6, 14)]:
        assert_matches_reference(model, feeds := {"x": floats(*shape)})
    steps = model.explain(feeds).steps
    copies = [step.outputs[0] for step in steps if step.choice.call.name == "Identity"]
    assert copies == ["x#channels_last", "y#plain"] and not model.fallbacks


@pytest.mark.parametrize(
    ("w", "attributes", "error", "named"),
    [
        ((4, 6, 7, 7), {}, ShapeError, "kernel_shape"),
        ((4, 1, 3, 3), {"group": 4}, ShapeError, "group"),
        ((4, 6, 3, 3), {"pads": [1, 1]}, ArgumentError, "pads"),
    ],
)
def test_bad_geometry_names_the_attribute(runtime, w, attributes, error, named):
    with pytest.raises(error, match=named):
        runtime.run(Op("Conv", **attributes), [floats(1, 6, 5, 5), floats(*w)])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scale", [0.6, 1.1, 2, 3.7])
def test_resizing_long_rows(agree, mode, scale):
    agree(Op("Resize", mode=mode), floats(2, 3, 5, 43), None, np.float32([1, 1, 2, scale]), tolerance=1e-5)
