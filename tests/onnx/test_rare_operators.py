"""Operators that few models use, against independent implementations and answers worked out by hand."""

from io import BytesIO

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

from kernelbay import ArgumentError, NoKernelError, Op, OutOfRangeError, Runtime, ShapeError
from kernelbay.ops.standard.decoding import _BLOCKS
from onnx_helpers import assert_agrees, floats, one_node

TRAINING = "ai.onnx.preview.training"


def standard_model(op, inputs, opset, **attributes):
    model, feeds = one_node(op, inputs, domain="", **attributes)
    model.opset_import[0].version = opset
    return model, feeds


@pytest.mark.parametrize("format", _BLOCKS)
def test_gguf_blocks_of_random_bytes_decode_exactly(ref, format):
    """There are enough blocks to meet nearly every row of a codebook, and scales that are not finite."""
    elements, size = _BLOCKS[format]
    x = np.random.default_rng(0).integers(0, 256, 600 * size, np.uint8)
    attributes = {"format": format, "shape": [100, 3, 2 * elements]}
    node = helper.make_node("DequantizePacked", ["x"], ["y"], **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(node, opsets={"": 29}).run(None, {"x": x})
    result = ref.run(Op("DequantizePacked", **attributes), [x])
    np.testing.assert_array_equal(result, expected, strict=True)
    assert (np.signbit(result) == np.signbit(expected))[result == 0].all()


def test_a_gguf_tensor_that_is_decoded_in_parts(ref):
    codes = np.random.default_rng(0).integers(-128, 128, (70_000, 32), np.int8)
    x = np.hstack([np.full((len(codes), 1), 0.5, np.float16).view(np.uint8), codes.view(np.uint8)])
    op = Op("DequantizePacked", format="gguf:q8_0", shape=[35_000, 64], output_dtype="float16")
    np.testing.assert_array_equal(
        ref.run(op, [x.ravel()]), codes.reshape(-1, 64) * np.float16(0.5), strict=True
    )


@pytest.mark.parametrize(
    ("shape", "size", "cause"),
    [([48], 27, "multiple of 32"), ([64], 35, "36 bytes"), ([-32], 18, "negative")],
)
def test_gguf_bytes_that_do_not_fit_the_shape(ref, shape, size, cause):
    with pytest.raises(ValueError, match=cause):
        ref.run(Op("DequantizePacked", format="gguf:q4_0", shape=shape), [np.zeros(size, np.uint8)])


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (6, 2)])
def test_deform_conv_agrees_with_onnx_runtime(ref, group, offset_group):
    offset, mask = 3 * floats(2, offset_group * 12, 4, 7), floats(2, offset_group * 6, 4, 7)
    inputs = [floats(2, 6, 7, 8), floats(12, 6 // group, 3, 2), offset, floats(12), mask]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [2, 0, 1, 1]}
    assert_agrees(
        ref, *standard_model("DeformConv", inputs, 22, group=group, offset_group=offset_group, **window)
    )


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_by_whole_offsets_is_a_shifted_conv(ref, rank):
    x, w = floats(1, 2, *[4] * rank), floats(3, 2, *[2] * rank)
    offset = np.zeros((1, 2**rank, rank, *[3] * rank), np.float32)
    offset[:, :, -1] = 1
    shifted = np.concatenate([x[..., 1:], np.zeros_like(x[..., :1])], axis=-1)
    result = ref.run("DeformConv", [x, w, offset.reshape(1, -1, *[3] * rank)])
    np.testing.assert_allclose(result, ref.run("Conv", [shifted, w]), atol=1e-5)


def test_deform_conv_by_offsets_that_are_not_finite(ref):
    offset = np.float32([[[np.nan, np.inf, -1e30]]])
    result = ref.run("DeformConv", [np.ones((1, 1, 3), np.float32), [[[2.0]]], offset])
    np.testing.assert_array_equal(result, [[[np.nan, 0, 0]]])


@pytest.mark.parametrize(("pooled", "scale"), [([7, 7], 1.0), ([2, 3], 0.5), ([6, 1], 0.0625)])
def test_max_roi_pool_agrees_with_onnx_runtime(ref, pooled, scale):
    rng = np.random.default_rng(0)
    rois = np.hstack([rng.integers(0, 2, (60, 1)), rng.integers(-20, 140, (60, 4)) / 2 / scale])
    inputs = [floats(2, 3, 50, 60), rois.astype(np.float32)]
    assert_agrees(ref, *standard_model("MaxRoiPool", inputs, 13, pooled_shape=pooled, spatial_scale=scale), 0)


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ([1, 0, 0, 1, 1], OutOfRangeError),
        ([-1, 0, 0, 1, 1], OutOfRangeError),
        ([0, np.nan, 0, 1, 1], ArgumentError),
    ],
)
def test_max_roi_pool_refuses_a_bad_box(ref, box, kind):
    with pytest.raises(kind, match="rois"):
        ref.run(Op("MaxRoiPool", pooled_shape=[1, 1]), [floats(1, 1, 2, 2), [box]])


def encoded(picture, format):
    file = BytesIO()
    picture.save(file, format)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize(
    ("picture", "pixel_format", "expected"),
    [
        (Image.new("RGBA", (2, 1), (1, 2, 3, 4)), "RGB", [1, 2, 3]),
        (Image.new("RGBA", (2, 1), (1, 2, 3, 4)), "BGR", [3, 2, 1]),
        (Image.new("L", (2, 1), 7), "RGB", [7, 7, 7]),
        (Image.new("RGB", (2, 1), (255, 0, 0)).convert("P"), "BGR", [0, 0, 255]),
        (Image.new("RGB", (2, 1), (255, 0, 0)), "Grayscale", [76]),
        (Image.new("I;16", (2, 1), 0x8000), "Grayscale", [128]),
    ],
)
def test_a_picture_comes_in_the_format_asked_for(ref, picture, pixel_format, expected):
    result = ref.run(Op("ImageDecoder", pixel_format=pixel_format), [encoded(picture, "PNG")])
    assert result.dtype == np.uint8 and result.tolist() == [[expected, expected]]


def test_bytes_that_are_no_picture_of_a_listed_format_give_an_empty_one(ref):
    picture = Image.effect_noise((20, 20), 50)
    for stream in (encoded(picture, "PNG")[:100], encoded(picture, "GIF"), np.zeros(0, np.uint8)):
        assert ref.run("ImageDecoder", [stream]).shape == (0, 0, 3)


def test_without_pillow_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr("kernelbay_ref.pictures.find_spec", lambda name: None)
    with pytest.raises(NoKernelError, match="pip install pillow"):
        Runtime(["ref"]).run("ImageDecoder", [np.zeros(3, np.uint8)])


def test_adam_corrects_its_early_averages(ref):
    """After the correction, the first step has the length of the learning rate, whatever the gradient."""
    zeros = np.zeros(2)
    x, mean, squares = ref.run(
        Op("Adam", domain=TRAINING, alpha=0.5, beta=0.75, epsilon=0.0, norm_coefficient_post=0.5),
        [0.25, 1, np.ones(2), np.array([8.0, -2.0]), zeros, zeros],
    )
    assert (x.tolist(), mean.tolist(), squares.tolist()) == ([0.375, 0.625], [4, -1], [16, 1])


def test_an_optimiser_refuses_tensors_that_do_not_pair_up(ref):
    with pytest.raises(ArgumentError, match="3 tensors for each"):
        ref.run(Op("Adagrad", domain=TRAINING), [0.1, 0, *[floats(2)] * 4])
    with pytest.raises(ShapeError, match="broadcast"):
        ref.run(Op("Adagrad", domain=TRAINING), [0.1, 0, floats(2), floats(3), floats(2)])
