"""Reading the fields of quantised blocks. Every array here has one row for each block."""

import numpy as np

from kernelbay import Array


def split_fields(data: Array, *fields: tuple[str, int]) -> list[Array]:
    """The fields of the blocks in `data`. Each is given as a little-endian NumPy type code and a count.

    Floats come as float32 and integers as int64, so that arithmetic on them is the specification's.
    """
    layout = np.dtype([("", f"<{code}", (count,)) for code, count in fields])
    blocks = np.ascontiguousarray(data).reshape(-1).view(layout)
    columns = [blocks[name] for name in layout.names or ()]
    return [column.astype(np.float32 if column.dtype.kind == "f" else np.int64) for column in columns]


def bit_fields(words: Array, *, bits: int, count: int | None = None, lanes: int = 1) -> Array:
    """The `count` fields in each word, lowest first. By default the words are bytes, and filled by them.

    The words are taken `lanes` at a time, as a SIMD register would hold them: first comes the lowest field of
    each of those words, then the next field of each, and so on.
    """
    shifts = bits * np.arange(count or 8 // bits)
    registers = words.reshape(len(words), -1, 1, lanes)
    fields: Array = (registers >> shifts[:, None]) & (2**bits - 1)
    return fields.reshape(len(words), -1)


def scaled(codes: Array, scales: Array) -> Array:
    """`codes` cut into equal runs, one for each of `scales`, and multiplied by them in float32."""
    runs = codes.astype(np.float32).reshape(*scales.shape, -1)
    products: Array = scales.astype(np.float32)[..., None] * runs
    return products.reshape(len(codes), -1)
