"""GridSample and RoiAlign with coordinates that the conformance kit does not give, in each way of reading."""

import numpy as np
import onnx
import pytest

from kernelbay import ArgumentError, Op, OutOfRangeError, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin

REFERENCE = Runtime(backends=["ref"])
WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e38, 2.0**31, -(2.0**31), 12345.678, -1, 1, 0]


@pytest.fixture(scope="module", params=["host", pytest.param("avx2", marks=pytest.mark.slow)])
def native(request):
    isa = AVX2 if request.param == "avx2" else None
    return Runtime(threads=3, plugins={"numba": Plugin(isa)}, fallback="raise")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def assert_as_the_reference(native, op, *inputs):
    np.testing.assert_allclose(native.run(op, inputs), REFERENCE.run(op, inputs), rtol=0, atol=2e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_at_wild_coordinates(native, mode, padding, align_corners):
    op = Op("GridSample", mode=mode, padding_mode=padding, align_corners=align_corners)
    random = np.random.default_rng(1)
    for sizes in [(7,), (6, 9), (1, 2), (3, 2, 5)]:
        rank = len(sizes)
        # Eighths often lie half-way between two pixels.
        grid = np.float32(random.integers(-40, 40, (2, *[1] * (rank - 1), 150, rank)) / 8)
        grid.flat[random.choice(grid.size, 60)] = random.choice(WILD, 60)
        for x in (normal(2, 2, *sizes), normal(2, 37, *sizes), channels_last(normal(2, 3, *sizes))):
            assert_as_the_reference(native, op, x, grid)
            assert_as_the_reference(native, op, x[..., ::-1], grid)


def test_grid_sample_reads_the_heads_of_deformable_attention_in_place(native):
    heads = normal(120, 8, 32)[20:100].transpose(1, 2, 0).reshape(8, 32, 8, 10)
    assert heads.strides[1] == heads.itemsize
    assert_as_the_reference(native, "GridSample", heads, normal(8, 50, 3, 4, 2)[:, :, 1])


def test_zeros_pad_an_image_that_is_not_finite(native):
    for channels in (1, 16):
        x = np.full((1, channels, 2, 2), np.nan, np.float32)
        assert not native.run("GridSample", [x, np.full((1, 1, 20, 2), 3, np.float32)]).any()


@pytest.mark.parametrize("mode", ["avg", pytest.param("max", marks=pytest.mark.slow)])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_of_boxes_that_are_inverted_or_far_outside(native, mode, ratio):
    op = Op("RoiAlign", mode=mode, sampling_ratio=ratio, output_height=2, output_width=3)
    boxes = np.float32(
        [[5, 6, 1, 2], [-300, -90, 200, 250], [-90, 1, -50, 4], [50, 50, 99, 99], [2, 2, 2, 2]]
    )
    numbers = np.array([0, 1, 1, 0, 1])
    assert_as_the_reference(native, op, normal(2, 70, 7, 9), boxes, numbers)
    # So few boxes in so large an image are gathered from its planes.
    assert_as_the_reference(native, op, normal(2, 19, 60, 70), boxes, numbers)


@pytest.mark.parametrize("edge", [1e9, 1e30])
def test_roi_align_of_a_huge_box_visits_only_the_image(native, edge):
    boxes = np.float32([[-edge, -edge, edge, edge], [0, 0, edge, edge], [-edge, -edge, 3, 3]])
    y = native.run("RoiAlign", [np.ones((1, 2, 4, 4), np.float32), boxes, np.zeros(3, np.int64)])
    np.testing.assert_allclose(y, 0, atol=1e-15)


@pytest.mark.parametrize(
    ("box", "number", "error", "name"),
    [
        ([0, 0, 3, 3], 2, OutOfRangeError, "batch_indices"),
        ([0, 0, 3, 3], -1, OutOfRangeError, "batch_indices"),
        ([0, 0, 3, 3], 2**62, OutOfRangeError, "batch_indices"),
        ([np.nan, 0, 3, 3], 0, ArgumentError, "rois"),
        ([0, 0, 3, np.inf], 0, ArgumentError, "rois"),
        ([0, 0, -np.inf, 3], 0, ArgumentError, "rois"),
    ],
)
def test_roi_align_refuses_what_the_reference_does(native, box, number, error, name):
    for runtime in (native, REFERENCE):
        with pytest.raises(error, match=name):
            runtime.run("RoiAlign", [normal(2, 3, 4, 4), np.float32([box]), np.array([number])])


@pytest.mark.slow
@pytest.mark.parametrize("channels", [2, 40])
def test_a_model_with_its_channels_last_gives_the_same_bits_on_any_threads(tmp_path, channels):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[2,{channels},30,31] x, float[2,20,21,2] grid, float[9,4] rois, int64[9] numbers)
            => (float[] warped, float[] pooled, float[] logs, float[] peaks, int64[] labels) {{
            features = MaxPool<kernel_shape=[2, 2]>(x)
            sampled = GridSample(features, grid)
            warped = Concat<axis=1>(sampled, sampled)
            pooled = RoiAlign<output_height=3, output_width=4>(features, rois, numbers)
            logs = LogSoftmax<axis=1>(features)
            peaks = Hardmax<axis=2>(features)
            labels = ArgMax<axis=1>(features)
        }}""")
    onnx.save(model, tmp_path / "model.onnx")
    feeds = {
        "x": normal(2, channels, 30, 31),
        "grid": normal(2, 20, 21, 2),
        "rois": np.sort(abs(normal(9, 4)) * 15),
        "numbers": np.arange(9) % 2,
    }
    runtimes = [REFERENCE, *(Runtime(backends=["numba"], threads=threads) for threads in (1, 3))]
    expected, alone, shared = (runtime.load(tmp_path / "model.onnx").run(feeds) for runtime in runtimes)
    for name in expected:
        np.testing.assert_allclose(alone[name], expected[name], rtol=0, atol=2e-5, strict=True)
        assert alone[name].tobytes() == shared[name].tobytes()
