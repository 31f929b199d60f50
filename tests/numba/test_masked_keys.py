"""Attention leaves out the keys that a mask hides, but only where that changes nothing."""

import numpy as np
import pytest

from kernelbay import Op
from onnx_helpers import floats

LOWEST = np.finfo(np.float32).min
FUSED = Op("FusedAttention", domain="kernelbay", scale=0.4)
KEYS = 150


def operands(queries=KEYS):
    q, k, v = floats(3, 2, KEYS, 5)
    return q[:, :queries].copy(), k.swapaxes(1, 2).copy(), v.copy()


def causal(hidden=LOWEST):
    return np.triu(np.full((KEYS, KEYS), hidden, np.float32), 1)


def padding(length, hidden=LOWEST):
    return np.where(np.arange(KEYS) < length, 0, hidden).astype(np.float32)


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf, -1e9, -1e4, -3.0])
def test_causal_and_padding_masks(agree, hidden):
    agree(FUSED, *operands(), causal(hidden), tolerance=1e-5)
    for length in (1, 16, 17, 64, 149):
        agree(FUSED, *operands(7), padding(length, hidden), tolerance=1e-5)


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf])
def test_a_row_with_every_key_hidden_still_weighs_them_all(agree, hidden):
    mask = causal(hidden)
    mask[3] = hidden
    agree(FUSED, *operands(), mask, tolerance=1e-5)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("operand", ["key", "value", "mask"])
def test_a_hidden_value_that_is_not_finite_still_shows(agree, operand, special):
    q, k, v = operands(7)
    mask = padding(20)
    {"key": k[0, 4], "value": v[0, :, 4], "mask": mask}[operand][-1] = special
    agree(FUSED, q, k, v, mask, tolerance=1e-5)


def test_a_score_may_outweigh_the_mask(agree):
    q, k, v = operands(7)
    q[:, :, 0] = 1e5
    k[:, 0] = 0
    k[:, 0, -1] = 1e5
    agree(FUSED, q, k, v, padding(20, hidden=-1e9), tolerance=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fill", [LOWEST, -2.0])
def test_filled_scores(agree, fill):
    op = Op("MaskedAttention", domain="kernelbay", fill=float(fill))
    agree(op, *operands(), causal() != 0, tolerance=1e-5)


@pytest.mark.slow
def test_a_window_of_nothing_but_hidden_keys(agree):
    q, k, v = floats(3, 1, 2, KEYS, 5)
    mask = np.tile(padding(10), (KEYS, 1))
    agree(Op("Attention", left_window_size=4), q, k, v, mask, tolerance=1e-5)
    agree(Op("Attention"), q, k, v, mask == 0, tolerance=1e-5)
