"""DequantizePacked: the block formats of GGUF files, as ONNX's decoding specification defines them.

A decoder takes a matrix of bytes with a row for each block, and gives a row of float32 for each. The
specification rounds to float32 after every operation, so the order of the multiplications matters.
"""

from math import prod

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, Shape
from kernelbay_ref.common import reference

_ELEMENTS_AT_ONCE = 2**20  # the decoders' temporaries are several times the size of their results


@reference("DequantizePacked", widen=False)
def dequantize_packed(x: Array, *, format: str, shape: Shape, output_dtype: DType) -> Array:
    # Few models need the decoders, so a plain run does not wait for their import.
    from kernelbay_ref.gguf import codebooks, scalars

    decode = (scalars.DECODERS | codebooks.DECODERS)[format.removeprefix("gguf:")]
    y = np.empty(shape, output_dtype)
    if y.size:
        # A row of the result is a whole number of blocks.
        rows = y.reshape(prod(shape[:-1]), shape[-1])
        encoded = x.reshape(len(rows), -1)
        step = max(_ELEMENTS_AT_ONCE // shape[-1], 1)
        for start in range(0, len(rows), step):
            rows[start : start + step] = decode(encoded[start : start + step]).reshape(-1, shape[-1])
    return y
