"""Random convolutional networks, large enough to be split among threads, against the plain reference."""

import random

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of
from kernelbay import Runtime
from kernelbay_numba.isa import AVX512, BASELINE
from kernelbay_numba.plugin import Plugin


def random_network(seed):
    """Each layer is a function of x{n} that gives x{n + 1}, and keeps at least one pixel."""
    draw, weights, lines = random.Random(seed), {}, []
    rank, channels = draw.choice([1, 2, 2, 2, 2, 3]), draw.choice([1, 3, 8, 24, 67])
    first_channels, generator = channels, np.random.default_rng(seed)

    def weight(*shape, given=None):
        scale = np.prod(shape[1:]) ** -0.5
        weights[name := f"w{len(weights)}"] = (
            generator.normal(0, scale, shape).astype("f") if given is None else given
        )
        return name

    def each(*choices):
        return [draw.choice(choices)] * rank if draw.random() < 0.7 else draw.choices(choices, k=rank)

    for n in range(draw.randint(2, 6)):
        x, y, kernel, filters = (
            f"x{n}",
            f"x{n + 1}",
            each(1, 2, 3, 3, 3, 5),
            draw.choice([4, 16, 40, 72, 130]),
        )
        pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
        window = f"pads = {pads}, strides = {each(1, 1, 1, 2, 3)}"
        groups = draw.choice([1, 1, 1, channels, np.gcd(channels, filters)])
        filters = channels if groups == channels > 1 else filters
        layer = draw.choice(
            ["Conv"] * 4 + ["Residual", "ConvTranspose", "Pool", "Concat", "Resize", "Norm", "Slice"]
        )
        if layer == "Conv":
            w = weight(filters, channels // groups, *kernel)
            activation = draw.choice(["Identity", "Relu", "LeakyRelu", "HardSwish"])
            lines += [
                f"c{n} = Conv<{window}, group = {groups}>({x}, {w}, {weight(filters)})",
                f"{y} = {activation}(c{n})",
            ]
            channels = filters
        elif layer == "Residual":
            dilations = each(1, 1, 2)
            same = [pad * dilation for pad, dilation in zip(pads, dilations * 2)]
            w = weight(channels, channels, *kernel)
            lines += [
                f"c{n} = Conv<pads = {same}, dilations = {dilations}>({x}, {w})",
                f"{y} = Add(c{n}, {x})",
            ]
        elif layer == "ConvTranspose" and rank < 3:
            w, channels = weight(channels, filters // groups, *kernel), filters
            lines.append(f"{y} = ConvTranspose<strides = {each(1, 2)}, group = {groups}>({x}, {w})")
        elif layer == "Pool":
            lines.append(
                f"{y} = {draw.choice(['MaxPool', 'AveragePool'])}<{window}, kernel_shape = {kernel}>({x})"
            )
        elif layer == "Concat":
            lines, channels = [*lines, f"c{n} = Neg({x})", f"{y} = Concat<axis = 1>({x}, c{n})"], 2 * channels
        elif layer == "Resize":
            scales = weight(given=np.float32([1, 1, *each(1, 1.5)]))
            lines.append(f'{y} = Resize<mode = "{draw.choice(["nearest", "linear"])}">({x}, , {scales})')
        elif layer == "Slice" and channels > 3:
            bounds = (weight(given=np.array([number])) for number in (2, channels - 1, 1))
            lines, channels = [*lines, f"{y} = Slice({x}, {', '.join(bounds)})"], channels - 3
        else:
            scale, variance = weight(channels), weight(given=np.ones(channels, "f"))
            lines.append(f"{y} = BatchNormalization({x}, {scale}, {scale}, {variance}, {variance})")
    model = model_of(
        f"g (float[n, {first_channels}{', ?' * rank}] x0) => ({y}) {{ {' '.join(lines)} }}", **weights
    )
    longest = {1: 700, 2: 45, 3: 9}[rank]
    shapes = (
        [draw.randint(1, 3), first_channels, *draw.choices(range(1, longest), k=rank)] for _ in range(3)
    )
    return model, [{"x0": generator.standard_normal(shape, np.float32)} for shape in shapes]


def check(runtime, seed):
    source, feed_sets = random_network(seed)
    model = runtime.load(source)
    for feeds in feed_sets:
        assert_matches_reference(model, feeds, 1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_a_few(seed):
    check(Runtime(threads=2), seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("isa", "threads"), [(None, 2), (AVX512, 3), (BASELINE, 1)], ids=["host", "avx512", "baseline"]
)
def test_many_more(isa, threads):
    runtime = Runtime(threads=threads, plugins={"numba": Plugin(isa)})
    for seed in range(100 * threads, 100 * threads + 150):
        print("seed", seed)
        check(runtime, seed)
