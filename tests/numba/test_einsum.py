"""Einsum as products, by itself and in a model."""

import numpy as np
import pytest

from graph.helpers import model_of, ops_of
from kernelbay import Op

SIZES = dict(zip("abcdef", (2, 3, 4, 5, 1, 3)))


def random_call(random):
    """Up to three inputs, with diagonals, broadcast axes and labels that only one input has."""
    terms = ["".join(random.choice(list(SIZES), random.integers(0, 5))) for _ in range(random.integers(1, 4))]
    labels = sorted(set("".join(terms)))
    output = "".join(random.permutation(labels)[: random.integers(0, len(labels) + 1)])
    inputs = []
    for term in terms:
        sizes = {label: 1 if random.random() < 0.15 else size for label, size in SIZES.items()}
        inputs.append(random.integers(-3, 4, [sizes[label] for label in term]).astype(np.float32))
    return f"{','.join(terms)}->{output}", [np.asarray(x) for x in inputs]


def einsum_model(runtime, equation, inputs):
    feeds = {f"x{number}": x for number, x in enumerate(inputs)}
    declared = [f"float{list(x.shape) if x.ndim else ''} {name}" for name, x in feeds.items()]
    text = f'g ({", ".join(declared)}) => (y) {{ y = Einsum<equation = "{equation}">({", ".join(feeds)}) }}'
    return runtime.load(model_of(text)), feeds


@pytest.mark.slow
def test_random_equations(runtime):
    random = np.random.default_rng(400)
    for _ in range(400):
        equation, inputs = random_call(random)
        expected = np.einsum(equation, *inputs)
        alone = runtime.run(Op("Einsum", equation=equation), inputs, backend="numba")
        np.testing.assert_array_equal(alone, expected, err_msg=equation, strict=True)
        model, feeds = einsum_model(runtime, equation, inputs)
        np.testing.assert_array_equal(model.run(feeds)["y"], expected, err_msg=equation, strict=True)


@pytest.mark.parametrize("equation", ["...ij,...jk->...ik", "i...j,...jk->k...i", "...j,...jk"])
def test_ellipses_of_different_lengths(agree, equation):
    a = np.arange(2 * 3 * 3 * 4, dtype=np.float32).reshape(2, 3, 3, 4)
    agree(Op("Einsum", equation=equation), a, np.arange(3 * 4 * 5, dtype=np.float32).reshape(3, 4, 5))


def test_attention_written_with_einsum_is_fused_at_any_length(runtime):
    model = runtime.load(
        model_of(
            """g (float[2, 3, n, 8] q, float[2, 3, n, 8] k, float[2, 3, n, 8] v) => (y) {
                scores = Einsum<equation = "bhqd,bhkd->bhqk">(q, k)
                weights = Softmax(scores)
                y = Einsum<equation = "bhqk,bhkd->bhqd">(weights, v)
            }"""
        )
    )
    for length in (5, 7, 1):
        q, k, v = np.random.default_rng(0).standard_normal((3, 2, 3, length, 8), np.float32)
        weights = np.exp(q @ k.swapaxes(2, 3))
        expected = weights / weights.sum(-1, keepdims=True) @ v
        feeds = {"q": q, "k": k, "v": v}
        np.testing.assert_allclose(model.run(feeds)["y"], expected, atol=1e-5)
        assert ops_of(model, feeds) == ["FusedAttention"]
