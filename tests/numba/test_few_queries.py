"""Attention for a decoder's new tokens, over caches that are long enough to be cut into parts."""

import numpy as np
import pytest

from kernelbay import Op, OutOfRangeError, Runtime


def heads(queries, keys, size=24, value_size=80, group=3):
    random = np.random.default_rng(0)
    shapes = [(2, 2 * group, queries, size), (2, 2, keys, size), (2, 2, keys, value_size)]
    return [random.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("queries", [1, 4])
@pytest.mark.parametrize("keys", [33, 150, 1100])
@pytest.mark.parametrize("options", [{}, {"left_window_size": 70}, {"softcap": 0.5}, {"scale": 2.0}])
def test_each_entry_attends_to_its_own_length(agree, queries, keys, options):
    q, k, v = heads(queries, keys)
    lengths = np.array([keys, keys // 8])
    agree(Op("Attention", is_causal=1, **options), q, k, v, None, None, None, lengths, tolerance=2e-5)


@pytest.mark.parametrize("as_booleans", [True, False])
def test_a_mask_may_hide_whole_parts_or_everything(agree, as_booleans):
    q, k, v = heads(3, 300)
    is_seen = np.zeros((3, 300), bool)
    is_seen[0, 290:] = is_seen[1, :3] = True
    mask = is_seen if as_booleans else np.where(is_seen, 0, -np.inf).astype(np.float32)
    agree(Op("Attention"), q, k, v, mask, tolerance=2e-5)


@pytest.mark.parametrize("zero_nan", [0, 1])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_shows_as_in_the_reference(agree, zero_nan, special):
    q, k, v = heads(2, 200, group=1)
    mask = np.zeros((2, 2, 2, 200), np.float32)
    mask[0, 0, 0, 130] = special
    mask[0, 1, 1] = special
    v[0, 1, 7, 5] = v[1, 0, 199, 9] = np.nan
    op = Op("FusedAttention", domain="kernelbay", scale=0.2, zero_nan=zero_nan)
    agree(op, q, k.swapaxes(2, 3), v, mask, tolerance=2e-5)


def test_the_bits_do_not_depend_on_the_threads():
    results = [Runtime(threads=threads).run("Attention", heads(1, 1100)) for threads in (1, 2, 5)]
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_a_length_beyond_the_cache_is_named(runtime):
    with pytest.raises(OutOfRangeError, match=r"holds 41, which is outside \[0, 40\]"):
        runtime.run("Attention", [*heads(1, 40), None, None, None, np.array([3, 41])])


def rotary_append(ends, positions):
    random = np.random.default_rng(0)
    shapes = [(2, 3, 128), (2, 2, 400, 64), (500, 32), (500, 32)]
    new, past, cos, sin = (random.standard_normal(shape, np.float32) for shape in shapes)
    op = Op("RotaryCacheAppend", domain="kernelbay", num_heads=2)
    return op, [new, np.array(ends), np.array(403), past, cos, sin, np.array(positions)]


def test_threads_share_the_copy_of_a_long_cache(agree):
    op, inputs = rotary_append([403, 120], [[400, 401, 402], [117, 118, 119]])
    agree(op, *inputs, tolerance=1e-6)


@pytest.mark.parametrize(
    ("ends", "positions", "message"),
    [
        ([403, 2], [[0, 1, 2]], r"ends holds 2, which is outside \[3, 403\]"),
        ([403, 403], [[0, 500, 2]], r"position_ids holds 500, which is outside \[0, 499\]"),
        ([403, 403], [[0, 1, -1]], r"position_ids holds -1,"),
    ],
)
def test_an_append_names_what_is_out_of_range(runtime, ends, positions, message):
    with pytest.raises(OutOfRangeError, match=message):
        runtime.run(*rotary_append(ends, positions))
