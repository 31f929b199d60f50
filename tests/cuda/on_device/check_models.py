"""Models placed on the GPU."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

from cuda_device import cpu, device, floats, gpu, gpu_only
from graph.helpers import assert_close, model_of
from kernelbay import DTypeError, KernelbayWarning, OutOfRangeError, ShapeError

TRANSFORMER = """
g (int64[1, tokens] ids, float[1, 1, 1, tokens] mask) => (y)
<int64[4] split = {1, -1, 2, 2}, int64[3] join = {1, -1, 4}> {
    x = Gather(table, ids)
    q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, split)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, split)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
    s0 = MatMul(q, k)  s1 = Add(s0, mask)  s = Softmax(s1)
    a0 = MatMul(s, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, join)
    h0 = Add(a, x)  h = LayerNormalization(h0, bias, bias)
    y0 = MatMul(h, wq)  y1 = Add(y0, bias)  y = Gelu(y1)
}"""
CNN = """
g (float[1, 2, 6, 6] x) => (y) {
    c0 = Conv<pads = [1, 1, 1, 1]>(x, w)  c1 = BatchNormalization(c0, b, b, b, variance)  c = Relu(c1)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    d0 = Conv<group = 3, pads = [1, 1, 1, 1]>(p, depthwise)  d1 = Add(d0, p)  d = LeakyRelu(d1)
    m = GlobalAveragePool(d)  f = Flatten(m)  y = Gemm<transB = 1>(f, head)
}"""


@pytest.fixture(scope="module")
def transformer():
    weights = {name: floats(4, 4) for name in ("wq", "wk", "wv")}
    return model_of(TRANSFORMER, table=floats(9, 4), bias=floats(4), **weights)


def tokens(*ids):
    return {"ids": np.array([ids]), "mask": floats(1, 1, 1, len(ids))}


def devices_of(model, feeds):
    return [step.device.name for step in model.explain(feeds).steps]


@pytest.mark.slow
def test_a_saved_model_goes_back_to_the_gpu(transformer, tmp_path):
    feeds = tokens(3, 1, 4)
    gpu.load(transformer).save(tmp_path / "m.kbay", feeds)
    loaded = gpu.load_saved(tmp_path / "m.kbay")
    with pytest.warns(KernelbayWarning, match="saved for the device 'cuda'"):
        on_the_host = cpu.load_saved(tmp_path / "m.kbay")
    assert set(devices_of(loaded, feeds)) == {"cuda"}
    assert_close(loaded.run(feeds), on_the_host.run(feeds))


def test_a_transformer_stays_on_the_gpu_as_its_shapes_change(transformer, monkeypatch):
    model, reference = gpu.load(transformer), cpu.load(transformer)
    for feeds in (tokens(1, 2), tokens(8, 0, 3, 3, 5), tokens(4, 7)):
        assert_close(model.run(feeds), reference.run(feeds))
    assert devices_of(model, feeds) == ["cuda"] * 6
    written, write = [], device.write
    monkeypatch.setattr(
        device, "write", lambda array, target: written.append(array.nbytes) or write(array, target)
    )
    model.run(feeds)
    assert written == [feeds["ids"].nbytes, feeds["mask"].nbytes]  # and no weight


def test_a_cnn_stays_on_the_gpu():
    weights = {"w": floats(3, 2, 3, 3), "depthwise": floats(3, 1, 3, 3), "head": floats(5, 3)}
    source = model_of(CNN, b=floats(3), variance=np.ones(3, np.float32), **weights)
    model, feeds = gpu.load(source), {"x": floats(1, 2, 6, 6)}
    assert_close(model.run(feeds), cpu.load(source).run(feeds))
    assert devices_of(model, feeds) == ["cuda"] * 5
    assert model.verify(feeds).passed and model.profile(feeds, repeats=1).seconds > 0


def test_an_operator_with_no_gpu_kernel_runs_on_the_host_between_copies():
    source = model_of(
        "g (float[2, 3, 2, 2] x) => (y, a) { a = Relu(x)  b = Det(a)  y = MatMul(b, w) }", w=floats(3, 2)
    )
    model, feeds = gpu.load(source), {"x": floats(2, 3, 2, 2)}
    assert_close(model.run(feeds), cpu.load(source).run(feeds))
    steps = model.explain(feeds).steps
    assert [(*step.before, step.device.name, *step.after) for step in steps] == [
        (("x", "cuda"), "cuda"),
        (("a", "cpu"), "cpu"),
        (("b", "cuda"), "cuda", ("y", "cpu")),
    ]
    assert "copy to cpu" in str(model.explain(feeds)) and [found.op for found in model.fallbacks] == ["Det"]


def test_a_function_body_on_the_host_makes_its_own_calls_there():
    source = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {onnx.defs.onnx_opset_version()}]>
        g (float[1, 1, 3] x) => (y) <float[1, 1, 2] w = {{1, 10}}> {{
            a = Neg(x)  b, state = CausalConvWithState(a, w)  y = Neg(b)
        }}"""
    )
    model, feeds = gpu.load(source), {"x": np.float32([[[-1, 0.5, 2]]])}
    assert model.run(feeds)["y"].tolist() == [[[-10, 4, 20.5]]]
    steps = model.explain(feeds).steps
    assert [step.device.name for step in steps] == ["cuda", "cpu", "cuda"]
    assert steps[1].choice.chosen.id.endswith("/function_body")


def test_shapes_that_depend_on_the_data():
    source = model_of("g (float[4] x) => (y) { a = Relu(x)  b = NonZero(a)  y = Gather(x, b) }")
    assert gpu.load(source).run({"x": [-1.0, 2.0, 0.0, 3.0]})["y"].tolist() == [[2, 3]]


def test_a_bad_token_raises_and_the_model_still_works(transformer):
    model, feeds = gpu.load(transformer), tokens(1, 2)
    expected = model.run(feeds)
    for _ in range(2):  # The second run is the one that is captured.
        with pytest.raises(OutOfRangeError, match=r"Gather .*index 9"):
            model.run(tokens(1, 9))
    assert_close(model.run(feeds), expected)


def test_threads_share_a_model():
    model = gpu.load(model_of("g (float[n] x) => (y) { y = Add(x, x) }"))
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda n: model.run({"x": np.full(n, n, np.float32)})["y"].tolist(), range(1, 7))
    assert list(results) == [[2 * n] * n for n in range(1, 7)]


def on_the_gpu(feeds):
    return {name: device.upload(array) for name, array in feeds.items()}


def on_the_host(results):
    return {name: device.download(tensor) for name, tensor in results.items()}


def test_feeds_on_the_gpu_give_results_there_and_never_pass_through_the_host(transformer, monkeypatch):
    model = gpu.load(transformer)
    feeds = [tokens(1, 2, 3), tokens(4, 0, 8), tokens(5, 5, 1)]
    given = [on_the_gpu(each) for each in feeds]
    model.run(given[0])
    with monkeypatch.context() as patch:
        for method in ("read", "write"):
            patch.setattr(device, method, None)
        results = [model.run(each) for each in given]
    for each, result in zip(feeds, results):
        assert_close(on_the_host(result), cpu.load(transformer).run(each))
    assert_close(model.run(feeds[1]), cpu.load(transformer).run(feeds[1]))
    assert model.verify(given[0]).passed


@pytest.mark.parametrize(
    "body",
    [
        "a = Relu(x)  y = Reshape(a, shape)",
        "a = Det(x)  b = Neg(x)  y = Add(a, b)",
        "a = Neg(x)  y = Det(a)",
        "a = Relu(x)  y = NonZero(a)",
        "y = Identity(x)",
        "y = Shape(x)",
    ],
)
def test_feeds_on_the_gpu_where_the_host_takes_part(body):
    source = model_of(f"g (float[2, 2] x, int64[1] shape) => (y, x) {{ {body} }}")
    model, feeds = gpu.load(source), {"x": floats(2, 2), "shape": np.array([4])}
    expected = cpu.load(source).run(feeds)
    reversed_rows = device.upload(feeds["x"][::-1])[::-1]
    for given in (
        on_the_gpu(feeds),
        feeds | {"x": reversed_rows},
        feeds | on_the_gpu({"shape": np.array([4])}),
    ):
        assert_close(on_the_host(model.run(given)), expected)


@pytest.mark.parametrize("body", ["y = Reshape(x, shape)", "y = Gather(x, shape)", "a = Neg(x)  y = Det(a)"])
def test_repeated_runs_read_each_feed_afresh(body):
    source = model_of(f"g (float[4, 2, 2] x, int64[2] shape) => (y) {{ {body} }}")
    model = gpu.load(source)
    for shape in ([2, -1], [1, -1], [2, -1]):
        feeds = {"x": floats(4, 2, 2), "shape": np.array(shape)}
        expected = cpu.load(source).run(feeds)
        for given in (on_the_gpu(feeds), feeds | on_the_gpu({"x": feeds["x"]})):
            assert_close(on_the_host(model.run(given)), expected)


def test_feeds_on_the_gpu_are_checked(transformer):
    feeds = on_the_gpu(tokens(1, 2))
    with pytest.raises(ShapeError, match=r"input 'ids' is int64\[2\]"):
        gpu.load(transformer).run(feeds | on_the_gpu({"ids": np.array([1, 2])}))
    with pytest.raises(DTypeError, match=r"input 'ids' is on cuda.*Runtime\(device='cuda'\)"):
        cpu.load(transformer).run(feeds)


def test_a_decoder_of_images_stays_on_the_gpu():
    source = model_of(
        """g (float[1, 2, 3, 3] x, int64[1, 1, 2, 2] places) => (y)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] scales = {1, 1, 0.5, 0.5},
         int64[1, 2] first = {0, 0}> {
            a = ConvTranspose<strides = [2, 2]>(x, w)  b = Pad<mode = "reflect">(a, pads)
            c = Resize<mode = "linear">(b, , scales)  d = GatherElements<axis = 3>(c, places)
            y = GatherND(d, first)
        }""",
        w=floats(2, 1, 2, 2),
    )
    model, feeds = gpu.load(source), {"x": floats(1, 2, 3, 3), "places": np.array([[[[3, 0], [-1, 2]]]])}
    assert_close(model.run(feeds), cpu.load(source).run(feeds))
    assert devices_of(model, feeds) == ["cuda"] * 5


@gpu_only
def test_a_model_takes_and_gives_pytorchs_tensors(transformer):
    import torch

    feeds = tokens(1, 2, 3)
    results = gpu.load(transformer).run({name: torch.tensor(array).cuda() for name, array in feeds.items()})
    taken = {name: torch.from_dlpack(result).cpu().numpy() for name, result in results.items()}
    assert_close(taken, cpu.load(transformer).run(feeds))


def test_the_manuals_sample():
    page, names = (Path(__file__).parents[3] / "docs" / "cuda.md").read_text("utf-8"), {}
    with mock.patch("kernelbay.Runtime", lambda device: gpu):  # nothing is installed under `make gpu-check`
        exec(page.split("```python")[1].split("```")[0], names)
    assert names["y"].tolist() == [2, 3]
