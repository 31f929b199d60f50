"""The formats that store one code for each element.

Each block has a scale. In the K formats it multiplies small integer scales, one for each run of 16 or 32.
"""

from collections.abc import Callable

import numpy as np

from kernelbay import Array
from kernelbay_ref.gguf.fields import bit_fields, scaled, split_fields

_NONLINEAR_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
# The values of float4_e2m1, doubled. Halving the scale in turn keeps the largest scale finite.
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _nibbles(packed: Array) -> Array:
    return bit_fields(packed, bits=4, lanes=16)


def _five_bits(packed: Array, fifth_bits: Array) -> Array:
    codes: Array = _nibbles(packed) + 16 * bit_fields(fifth_bits, bits=1)
    return codes


def _q1_0(data: Array) -> Array:
    scale, packed = split_fields(data, ("f2", 1), ("u1", 16))
    return np.where(bit_fields(packed, bits=1), scale, -scale)


def _q2_0(data: Array) -> Array:
    scale, packed = split_fields(data, ("f2", 1), ("u1", 16))
    return scaled(bit_fields(packed, bits=2) - 1, scale)


def _q4_0(data: Array) -> Array:
    scale, packed = split_fields(data, ("f2", 1), ("u1", 16))
    return scaled(_nibbles(packed) - 8, scale)


def _q4_1(data: Array) -> Array:
    scale, minimum, packed = split_fields(data, ("f2", 1), ("f2", 1), ("u1", 16))
    return scaled(_nibbles(packed), scale) + minimum


def _q5_0(data: Array) -> Array:
    scale, fifth_bits, packed = split_fields(data, ("f2", 1), ("u1", 4), ("u1", 16))
    return scaled(_five_bits(packed, fifth_bits) - 16, scale)


def _q5_1(data: Array) -> Array:
    scale, minimum, fifth_bits, packed = split_fields(data, ("f2", 1), ("f2", 1), ("u1", 4), ("u1", 16))
    return scaled(_five_bits(packed, fifth_bits), scale) + minimum


def _q8_0(data: Array) -> Array:
    scale, codes = split_fields(data, ("f2", 1), ("i1", 32))
    return scaled(codes, scale)


def _q8_1(data: Array) -> Array:
    scale, _sum, codes = split_fields(data, ("f2", 1), ("f2", 1), ("i1", 32))
    return scaled(codes, scale)


def _less_offsets(values: Array, offsets: Array) -> Array:
    """`values` cut into equal runs, one for each of `offsets`, with its offset taken off each."""
    return values - offsets.repeat(values.shape[1] // offsets.shape[1], axis=1)


def _q2_k(data: Array) -> Array:
    pairs, packed, scale, offset_scale = split_fields(data, ("u1", 16), ("u1", 64), ("f2", 1), ("f2", 1))
    values = scaled(bit_fields(packed, bits=2, lanes=32), scaled(pairs & 15, scale))
    return _less_offsets(values, scaled(pairs >> 4, offset_scale))


def _q3_k(data: Array) -> Array:
    high, low, scales_low, scales_high, scale = split_fields(
        data, ("u1", 32), ("u1", 64), ("u1", 8), ("u1", 4), ("f2", 1)
    )
    codes = bit_fields(low, bits=2, lanes=32) + 4 * bit_fields(high, bits=1, lanes=32)
    scales = bit_fields(scales_low, bits=4, lanes=8) + 16 * bit_fields(scales_high, bits=2, lanes=4)
    return scaled(codes - 4, scaled(scales - 32, scale))


def _with_six_bit_scales(codes: Array, table: Array, scale: Array, offset_scale: Array) -> Array:
    """Q4_K and Q5_K, whose `table` of 12 bytes holds 8 scales and 8 offsets of six bits.

    The first four of each fill the low bits of a byte. The others are put together from those bytes' top two
    bits, and from the nibbles of the last four bytes.
    """
    scale_bytes, offset_bytes, nibbles = table[:, :4], table[:, 4:8], table[:, 8:]
    scales = np.hstack([scale_bytes & 63, 16 * (scale_bytes >> 6) + (nibbles & 15)])
    offsets = np.hstack([offset_bytes & 63, 16 * (offset_bytes >> 6) + (nibbles >> 4)])
    return _less_offsets(scaled(codes, scaled(scales, scale)), scaled(offsets, offset_scale))


def _q4_k(data: Array) -> Array:
    scale, offset_scale, table, packed = split_fields(data, ("f2", 1), ("f2", 1), ("u1", 12), ("u1", 128))
    return _with_six_bit_scales(bit_fields(packed, bits=4, lanes=32), table, scale, offset_scale)


def _q5_k(data: Array) -> Array:
    scale, offset_scale, table, high, low = split_fields(
        data, ("f2", 1), ("f2", 1), ("u1", 12), ("u1", 32), ("u1", 128)
    )
    codes = bit_fields(low, bits=4, lanes=32) + 16 * bit_fields(high, bits=1, lanes=32)
    return _with_six_bit_scales(codes, table, scale, offset_scale)


def _q6_k(data: Array) -> Array:
    low, high, scales, scale = split_fields(data, ("u1", 128), ("u1", 64), ("i1", 16), ("f2", 1))
    codes = bit_fields(low, bits=4, lanes=64) + 16 * bit_fields(high, bits=2, lanes=32)
    return scaled(codes - 32, scaled(scales, scale))


def _q8_k(data: Array) -> Array:
    scale, codes, _sums = split_fields(data, ("f4", 1), ("i1", 256), ("i2", 16))
    return scaled(codes, scale)


def _iq4_nl(data: Array) -> Array:
    scale, packed = split_fields(data, ("f2", 1), ("u1", 16))
    return scaled(_NONLINEAR_LEVELS[_nibbles(packed)], scale)


def _iq4_xs(data: Array) -> Array:
    scale, scales_high, scales_low, packed = split_fields(data, ("f2", 1), ("u1", 2), ("u1", 4), ("u1", 128))
    scales = bit_fields(scales_low, bits=4) + 16 * bit_fields(scales_high, bits=2)
    return scaled(_NONLINEAR_LEVELS[_nibbles(packed)], scaled(scales - 32, scale))


def _ternary_digits(packed: Array, count: int) -> Array:
    """The first digit of every byte, then the second, and so on. A byte is a fraction of 256, in base 3."""
    shifted = packed[:, None, :] * 3 ** np.arange(count)[:, None] % 256
    digits: Array = shifted * 3 // 256
    return digits.reshape(len(packed), -1)


def _tq1_0(data: Array) -> Array:
    first, second, last, scale = split_fields(data, ("u1", 32), ("u1", 16), ("u1", 4), ("f2", 1))
    digits = np.hstack([_ternary_digits(first, 5), _ternary_digits(second, 5), _ternary_digits(last, 4)])
    return scaled(digits - 1, scale)


def _tq2_0(data: Array) -> Array:
    packed, scale = split_fields(data, ("u1", 64), ("f2", 1))
    return scaled(bit_fields(packed, bits=2, lanes=32) - 1, scale)


def _mxfp4(data: Array) -> Array:
    exponent, packed = split_fields(data, ("u1", 1), ("u1", 16))
    half_scale = 2.0 ** (exponent - 128)
    return scaled(_DOUBLED_FLOAT4[_nibbles(packed)], half_scale)


def _nvfp4(data: Array) -> Array:
    scale_bytes, packed = split_fields(data, ("u1", 4), ("u1", 32))
    # A scale is a float8_e4m3 whose sign is ignored. The byte 127, which would be NaN, stands for zero.
    exponent, mantissa = (scale_bytes >> 3) & 15, scale_bytes & 7
    half_scales = np.where(exponent == 0, mantissa * 2.0**-10, (8 + mantissa) * 2.0 ** (exponent - 11))
    half_scales[scale_bytes == 127] = 0
    return scaled(_DOUBLED_FLOAT4[bit_fields(packed, bits=4, lanes=8)], half_scales)


DECODERS: dict[str, Callable[[Array], Array]] = {
    "q1_0": _q1_0,
    "q2_0": _q2_0,
    "q4_0": _q4_0,
    "q4_1": _q4_1,
    "q5_0": _q5_0,
    "q5_1": _q5_1,
    "q8_0": _q8_0,
    "q8_1": _q8_1,
    "q2_k": _q2_k,
    "q3_k": _q3_k,
    "q4_k": _q4_k,
    "q5_k": _q5_k,
    "q6_k": _q6_k,
    "q8_k": _q8_k,
    "iq4_nl": _iq4_nl,
    "iq4_xs": _iq4_xs,
    "tq1_0": _tq1_0,
    "tq2_0": _tq2_0,
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
}
