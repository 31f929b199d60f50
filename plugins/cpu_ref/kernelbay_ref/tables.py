"""What the references for tabular and text operators share."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from kernelbay import Array, Context, Kernel
from kernelbay.ops import texts_of

ML = "ai.onnx.ml"


class TableReference(Kernel):
    """The reference of an operator with one input, whose attributes `prepare` turns into tables, once."""

    domain = ML
    name = "numpy"
    priority = 0

    def __init__(self, op: str) -> None:
        self.op = op

    def compute(self, tables: Any, x: Array, /) -> list[Array]:
        """All the outputs. A kernel that can write them in place has its own `run` instead."""
        raise NotImplementedError

    def run(self, launch: Any, inputs: Sequence[Any], outputs: Sequence[Array], context: Context) -> None:
        with np.errstate(all="ignore"):  # infinity and NaN are answers, as in native kernels
            results = self.compute(launch, inputs[0])
        for output, result in zip(outputs, results):
            output[...] = result


def looked_up(table: Mapping[Any, int], keys: Iterable[Any], count: int, absent: int) -> Array:
    """The number of each of `count` keys. `struct` converts Python's integers quicker than NumPy does."""
    numbers = np.empty(count, np.int64)
    struct.pack_into(f"{count}q", numbers.data, 0, *map(table.get, keys, repeat(absent)))
    return numbers


def elements_of(x: Array) -> list[Any]:
    """The elements as Python's own numbers or strings."""
    elements: list[Any] = texts_of(x) if x.dtype.hasobject else x.ravel().tolist()
    return elements
