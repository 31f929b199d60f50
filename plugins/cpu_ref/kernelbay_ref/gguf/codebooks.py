"""The formats that store four or eight elements at a time, as the number of a row in a fixed codebook.

The codebooks of IQ2 and IQ3 hold magnitudes, and the signs are stored beside the rows' numbers.
"""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np

from kernelbay import Array
from kernelbay_ref.gguf.fields import bit_fields, scaled, split_fields


@cache
def _codebook(name: str) -> Array:
    entry = tomllib.loads(files("kernelbay_ref.gguf").joinpath("codebooks.toml").read_text())[name]
    digits = [[int(digit) for digit in row] for row in entry["rows"].split()]
    codebook: Array = np.array(entry["levels"], np.float32)[np.array(digits)]
    return codebook


def _looked_up(name: str, rows: Array) -> Array:
    return _codebook(name)[rows].reshape(len(rows), -1)


def _signed(magnitudes: Array, sign_bytes: Array) -> Array:
    return np.where(bit_fields(sign_bytes, bits=1), -magnitudes, magnitudes)


def _with_parity(seven_bits: Array) -> Array:
    """Sign bytes whose eighth bit is not stored, since the number of negative elements is always even."""
    sign_bytes: Array = seven_bits + 128 * (np.bitwise_count(seven_bits) % 2)
    return sign_bytes


def _iq2_xxs(data: Array) -> Array:
    scale, words = split_fields(data, ("f2", 1), ("u4", 16))
    # Each run of 32 has a word of four rows, and then one of four sets of signs with its scale on top.
    rows, extras = bit_fields(words[:, 0::2], bits=8, count=4), words[:, 1::2]
    values = _signed(_looked_up("iq2_xxs", rows), _with_parity(bit_fields(extras, bits=7, count=4)))
    return scaled(values, scaled((extras >> 28) + 0.5, scale) / 4)


def _iq2_xs(data: Array) -> Array:
    scale, words, scales = split_fields(data, ("f2", 1), ("u2", 32), ("u1", 8))
    values = _signed(_looked_up("iq2_xs", words & 511), _with_parity(words >> 9))
    return scaled(values, scaled(bit_fields(scales, bits=4) + 0.5, scale) / 4)


def _iq2_s(data: Array) -> Array:
    scale, low, signs, high, scales = split_fields(
        data, ("f2", 1), ("u1", 32), ("u1", 32), ("u1", 8), ("u1", 8)
    )
    values = _signed(_looked_up("iq2_s", low + 256 * bit_fields(high, bits=2)), signs)
    return scaled(values, scaled(bit_fields(scales, bits=4) + 0.5, scale) / 4)


def _iq3_xxs(data: Array) -> Array:
    scale, rows, extras = split_fields(data, ("f2", 1), ("u1", 64), ("u4", 8))
    values = _signed(_looked_up("iq3_xxs", rows), _with_parity(bit_fields(extras, bits=7, count=4)))
    return scaled(values, scaled((extras >> 28) + 0.5, scale) / 2)


def _iq3_s(data: Array) -> Array:
    scale, low, high, signs, scales = split_fields(
        data, ("f2", 1), ("u1", 64), ("u1", 8), ("u1", 32), ("u1", 4)
    )
    values = _signed(_looked_up("iq3_s", low + 256 * bit_fields(high, bits=1)), signs)
    return scaled(values, scaled(2 * bit_fields(scales, bits=4) + 1, scale))


def _shifted_ternary(rows: Array, shifts_down: Array) -> Array:
    """IQ1's values: -1, 0 or 1, with each run moved up or down by an eighth."""
    values = _looked_up("iq1", rows)
    return values + np.where(shifts_down, -0.125, 0.125).repeat(256 // shifts_down.shape[1], axis=1)


def _iq1_s(data: Array) -> Array:
    # Each run of 32 has a word with the high three bits of its four rows, its scale, and its shift's sign.
    scale, low, words = split_fields(data, ("f2", 1), ("u1", 32), ("u2", 8))
    values = _shifted_ternary(low + 256 * bit_fields(words, bits=3, count=4), words >> 15)
    return scaled(values, scaled(2 * ((words >> 12) & 7) + 1, scale))


def _iq1_m(data: Array) -> Array:
    low, high, words = split_fields(data, ("u1", 32), ("u1", 16), ("u2", 4))
    nibbles = bit_fields(high, bits=4)
    values = _shifted_ternary(low + 256 * (nibbles & 7), nibbles >> 3)
    # Each word holds four scales of three bits, and on top of them a quarter of the block's float16 scale.
    scale_bits = ((words >> 12) << (4 * np.arange(4))).sum(axis=1, keepdims=True)
    scale = scale_bits.astype(np.uint16).view(np.float16)
    return scaled(values, scaled(2 * bit_fields(words, bits=3, count=4) + 1, scale))


DECODERS: dict[str, Callable[[Array], Array]] = {
    "iq1_s": _iq1_s,
    "iq1_m": _iq1_m,
    "iq2_xxs": _iq2_xxs,
    "iq2_xs": _iq2_xs,
    "iq2_s": _iq2_s,
    "iq3_xxs": _iq3_xxs,
    "iq3_s": _iq3_s,
}
