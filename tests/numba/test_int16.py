"""What precision "high" promises, on the kernels that work in scaled int16."""

import numpy as np
import pytest

from graph.helpers import model_of
from kernelbay import Op, Runtime
from kernelbay_numba.isa import AVX2, AVX512_VNNI
from kernelbay_numba.plugin import Plugin
from kernelbay_numba.target import host_isa

MATMUL = "numba/MatMul/cpu/float32/plain/int16"
CONV = "numba/Conv/cpu/float32/channels_last/int16"
PADDED = Op("Conv", pads=[1, 1, 1, 1])
LIKE_FLOAT16 = 6e-4
"""Inputs that are rounded to float16 give 3e-4."""


@pytest.fixture(
    scope="module", params=[None, pytest.param(AVX2, marks=pytest.mark.slow)], ids=["host", "avx2"]
)
def high(request):
    return Runtime(threads=2, precision="high", plugins={"numba": Plugin(request.param)})


@pytest.fixture(params=["constant", "changing"])
def multiply(request, high):
    if request.param == "constant":
        return lambda a, b: high.prepare("MatMul", [a, b], [1], kernel=MATMUL)(a)
    return lambda a, b: high.run("MatMul", [a, b], kernel=MATMUL)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def decades(count, reach):
    return (10 ** np.random.default_rng(count).uniform(-reach, reach, count)).astype(np.float32)


def exactly(runtime, op, *inputs):
    with np.errstate(all="ignore"):
        return runtime.run(op, [x.astype(np.float64) for x in inputs], backend="ref")


def errors(found, exact, axis):
    """The relative Euclidean error along these axes."""
    return np.sqrt(np.square(found - exact).sum(axis) / np.square(exact).sum(axis))


def assert_rounded(found, exact, axis, most=LIKE_FLOAT16):
    """The lower bound shows that float32 has not stood in."""
    relative = errors(found, exact, axis)
    assert relative.max() < most
    assert np.median(relative) > 5e-6


@pytest.mark.parametrize(("m", "k", "n"), [(1, 300, 70), (37, 33, 65), (20, 20_000, 64), (800, 1100, 130)])
def test_the_error_is_float16s_at_any_depth(multiply, m, k, n):
    a, b = normal(m, k), normal(k, n)
    assert_rounded(multiply(a, b), a.astype(np.float64) @ b, axis=1)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 1023, 1024, 2048])
def test_no_sum_overflows(multiply, k):
    """A row that is parallel to a column has the greatest sum, and equal elements all round the same way."""
    b = np.sign(normal(k, 48))
    b[:, 0] = 1
    a = np.concatenate([b.T, -b.T, np.eye(1, k, dtype=np.float32)])
    np.testing.assert_allclose(multiply(a, b), a @ b, rtol=0, atol=1e-3 * k)


def test_rows_of_any_size_keep_their_accuracy(multiply):
    sizes = np.float32([1e30, 1, 1e-30, 1e15, 1e-15, 1e35, 1e-36, 1e-19, 1e19])
    a, b = normal(9, 1500) * sizes[:, None], normal(1500, 70)
    assert_rounded(multiply(a, b), a.astype(np.float64) @ b, axis=1)


def test_columns_of_any_size_keep_their_accuracy(multiply):
    a, b = normal(60, 200), normal(200, 70) * decades(70, reach=10)
    assert_rounded(multiply(a, b), a.astype(np.float64) @ b, axis=0)


@pytest.mark.parametrize("reach", [3, 12])
def test_small_channels_with_large_weights_are_not_lost(multiply, reach):
    scales = decades(300, reach)
    a, b = normal(60, 300) * scales, normal(300, 70) / scales[:, None]
    assert_rounded(multiply(a, b), a.astype(np.float64) @ b, axis=1)


@pytest.mark.parametrize("kind", ["diagonal", "nearly diagonal", "blocks", "pruned", "one reader"])
def test_weights_that_are_not_dense_lose_nothing(multiply, kind):
    b = normal(64, 64)
    if kind == "one reader":
        b[0, 1:] = 0
    else:
        b *= {
            "diagonal": np.eye(64),
            "nearly diagonal": np.eye(64) + 1e-4,
            "blocks": np.kron(np.eye(2), np.ones((32, 32))),
            "pruned": normal(64, 64, 2)[..., 0] > 0,
        }[kind]
    a = normal(30, 64)
    a[:, 0] *= 1e6
    assert errors(multiply(a, b), a.astype(np.float64) @ b, axis=0).max() < 1e-5


@pytest.mark.parametrize("k", [16, 128, 512])
def test_one_huge_weight_does_not_spoil_the_other_columns(multiply, k):
    """It makes its row strong, and so that channel of the input crowds out the others."""
    a, b = normal(100, k), normal(k, 128)
    for weight in np.geomspace(1e3, 1e6, 13):
        b[3, 5] = weight
        assert errors(multiply(a, b), a.astype(np.float64) @ b, axis=0).max() < 1e-3


def test_zeros_stay_zero(multiply):
    a, b = normal(20, 100), normal(100, 70)
    a[3] = 0
    b[:, 5] = 0
    b[7] = 0
    a[:, 7] *= 1e30
    y = multiply(a, b)
    assert not y[3].any() and not y[:, 5].any()
    assert 5e-6 < errors(y, a.astype(np.float64) @ b, axis=None) < LIKE_FLOAT16


@pytest.mark.parametrize("side", ["a", "b"])
def test_nan_and_infinity_go_where_they_do_in_numpy(multiply, side):
    a, b = normal(20, 1300), normal(1300, 70)
    b[5, :3] = [0, 1e-20, -1e-20]
    special = a if side == "a" else b
    special[1, 5], special[2, 60], special[3, 5:7] = np.inf, np.nan, [np.inf, -np.inf]
    with np.errstate(all="ignore"):
        exact = (a.astype(np.float64)[:, :, None] * b).sum(axis=1)
    np.testing.assert_allclose(multiply(a, b), exact, rtol=0, atol=0.1)


@pytest.mark.parametrize("other", [0, 1e6, 1e30, np.nan])
def test_a_sample_never_changes_anothers_result(high, multiply, other):
    weights = normal(24, 16, 3, 3)
    convolve = high.prepare(PADDED, [normal(3, 16, 5, 5), weights], [1], kernel=CONV)
    for compute, x in [
        (convolve, normal(3, 16, 5, 5)),
        (lambda a: multiply(a, normal(90, 70)), normal(3, 5, 90)),
    ]:
        before = compute(x)
        x[1] *= other
        assert np.array_equal(compute(x)[::2], before[::2])


@pytest.mark.parametrize("other", [1e6, np.nan])
def test_samples_stay_apart_when_the_weights_are_on_the_left(other):
    """They are then the columns of B, which int16 would scale together."""
    text = "g (float[256, 512] x) => (y) { y = Gemm<transB = 1>(w, x) }"
    runtime = Runtime(
        threads=1, precision="high", plugins={"numba": Plugin(host_isa()._replace(int16_percent=50))}
    )
    model, x = runtime.load(model_of(text, w=normal(1024, 512))), normal(256, 512)
    before = model.run({"x": x})["y"]
    x[0] *= other
    assert np.array_equal(model.run({"x": x})["y"][:, 1:], before[:, 1:])


def test_each_matrix_of_a_batch_of_b_is_judged_alone(high):
    a, b = normal(3, 20, 64), normal(3, 64, 64)
    b[1] = np.eye(64)
    y = high.run("MatMul", [a, b], kernel=MATMUL)
    assert np.array_equal(y[1], a[1])
    assert_rounded(y[::2], (a.astype(np.float64) @ b)[::2], axis=-1)


def test_each_window_keeps_its_own_accuracy(high):
    scales = decades(24, reach=4)[:, None, None]
    x, weights = normal(1, 24, 12, 12) * scales, normal(40, 24, 3, 3) / scales
    x[..., 2, 2] *= 1e6
    x[..., 6:, :6] *= 1e-25
    x[..., 6:, 6:] = 0
    x[0, 0, 0, 11] = np.inf
    y = high.prepare(PADDED, [x, weights], [1], kernel=CONV)(x)
    exact = exactly(high, PADDED, x, weights)
    is_plain = np.isfinite(exact).all(axis=(0, 1)) & exact.any(axis=(0, 1))
    assert np.array_equal(y[0][:, ~is_plain], exact[0][:, ~is_plain])
    assert_rounded(y[0][:, is_plain], exact[0][:, is_plain], axis=0)


def test_many_tiny_elements_of_one_sign_are_not_dropped(multiply):
    """Each is under half a step of its row's scale, and together they make 1% of the result."""
    a = np.full((4, 1024), 1e-5, np.float32)
    a[:, 0] = 1
    b = 1 + normal(1024, 32) / 10
    assert_rounded(multiply(a, b), a.astype(np.float64) @ b, axis=1, most=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize(
    ("name", "space"), [("f4x3", (12, 12)), ("f2x3", (12, 12)), ("1d_f4x3", (144,))], ids=str
)
def test_winograd_keeps_each_windows_accuracy(threads, name, space):
    """With many threads, each phase is a step of its own. Samples 1 and 2 cannot be scaled."""
    runtime = Runtime(threads=threads, precision="high")
    op = Op("Conv", pads=[1, 1] * len(space))
    scales = decades(150, reach=2).reshape(150, *[1] * len(space))
    weights = normal(80, 150, *[3] * len(space)) / scales
    x = normal(4, 150, *space) * scales
    convolve = runtime.prepare(op, [x, weights], [1], kernel=f"{CONV}_winograd_{name}")
    before = convolve(x)
    assert_rounded(before, exactly(runtime, op, x, weights), axis=1, most=1e-3)
    x[1] *= 1e30
    x[2] *= 1e-30
    x[3] *= 10 ** np.random.default_rng(0).normal(0, 1, space).astype(np.float32)
    y = convolve(x)
    assert np.array_equal(y[0], before[0])
    assert errors(y, exactly(runtime, op, x, weights), axis=1).max() < 2e-3


def attend(runtime, *inputs, **attributes):
    """The result in int16, and the exact one."""
    op = Op("Attention", **attributes)
    found = runtime.run(op, inputs, kernel="numba/Attention/cpu/float32/plain/int16")
    return found, exactly(runtime, op, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_over_several_blocks_of_keys_of_unequal_channels(high, is_causal):
    scales = decades(40, reach=4)
    q, k, v = normal(1, 2, 1101, 40) * scales, normal(1, 1, 1101, 40) / scales, normal(1, 1, 1101, 24)
    assert_rounded(*attend(high, q, k, v, is_causal=is_causal), axis=-1, most=1e-3)


@pytest.mark.slow
def test_attention_keeps_the_many_keys_that_each_weigh_little(high):
    q, k, v = np.zeros((1, 1, 8, 16), np.float32), normal(1, 1, 1000, 16), 5 + normal(1, 1, 1000, 32)
    mask = np.full((8, 1000), np.log(1e-5), np.float32)
    mask[:, 0] = 0
    assert_rounded(*attend(high, q, k, v, mask), axis=-1, most=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("garbage", [0, 1e4, 1e25])
def test_hidden_keys_and_other_samples_do_not_spoil_attention(high, garbage):
    q, k, v = normal(2, 2, 30, 32), normal(2, 2, 90, 32), normal(2, 2, 90, 48)
    mask = np.where(np.arange(90) % 3, 0, -np.inf).astype(np.float32)[None]
    before, exact = attend(high, q, k, v, mask)
    k[1, :, ::3] *= garbage
    v[1, :, ::3] *= garbage
    after, _ = attend(high, q, k, v, mask)
    assert np.array_equal(after[0], before[0])
    assert_rounded(after, exact, axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [16, 64])
def test_one_huge_element_of_a_hidden_key_does_not_spoil_attention(high, size):
    q, k, v = normal(1, 1, 100, size), normal(1, 1, 128, size), normal(1, 1, 128, 32)
    mask = np.where(np.arange(128) == 127, -np.inf, 0).astype(np.float32)[None]
    for garbage in np.geomspace(1e2, 1e6, 17):
        k[0, 0, 127, 3] = garbage
        assert errors(*attend(high, q, k, v, mask), axis=-1).max() < LIKE_FLOAT16


def test_packed_weights_take_half_the_room(high):
    request = high.request("MatMul", [normal(8, 768), normal(768, 512)], [1])
    kernel = high.registry.entry(MATMUL).kernel
    context = high.dispatcher.context("cpu")
    packed = kernel.prepare(request.call, next(iter(kernel.configs(request.call, context))), context)
    assert packed.nbytes < 0.51 * 768 * 512 * 4


@pytest.mark.parametrize("isa", [AVX2, AVX512_VNNI], ids=lambda isa: isa.name)
def test_int16_is_chosen_only_on_request_and_where_it_is_faster(isa):
    runtime = Runtime(threads=2, plugins={"numba": Plugin(isa)})

    def chosen(op, *shapes, precision="high"):
        inputs = [np.zeros(shape, np.float32) for shape in shapes]
        return runtime.explain(op, inputs, [1], precision=precision).chosen.precision

    assert chosen("MatMul", (128, 384), (384, 384)) == "high"
    assert chosen("Conv", (1, 256, 14, 14), (512, 256, 1, 1)) == "high"
    assert chosen("MatMul", (128, 384), (384, 384), precision="highest") == "highest"
    strict = runtime.explain("MatMul", [normal(8, 8), normal(8, 8)])
    assert [found.id for found in strict.less_precise] == [MATMUL]
    assert "needs precision='high'" in str(strict)
    assert chosen("MatMul", (1, 32), (32, 32)) == "highest"
    assert chosen(Op("Conv", group=64), (1, 64, 56, 56), (64, 1, 3, 3)) == "highest"


def test_layers_that_share_a_launch_keep_their_own_weights():
    """The second is not dense, so its pack is of another kind."""
    weights = {"u": normal(256, 256), "v": np.eye(256, dtype=np.float32), "w": normal(256, 256).T.copy()}
    text = (
        "g (float[64, 256] x) => (y) { p = MatMul(x, u) q = MatMul(p, v) r = MatMul(q, w) y = MatMul(r, u) }"
    )
    runtime = Runtime(
        threads=2, precision="high", plugins={"numba": Plugin(host_isa()._replace(int16_percent=50))}
    )
    model, x = runtime.load(model_of(text, **weights)), normal(64, 256)
    exact = x.astype(np.float64) @ weights["u"] @ weights["w"] @ weights["u"]
    assert_rounded(model.run({"x": x})["y"], exact, axis=1)
    assert model.verify({"x": x}).passed
