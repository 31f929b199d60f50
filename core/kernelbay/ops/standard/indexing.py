"""Operators that read or write at positions found in a tensor."""

from collections.abc import Iterator

import numpy as np

from kernelbay.ops.definition import Attribute, Case, Input, index, operator
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import EVERY, Spec

_DATA = Input("data", EVERY)
_AXIS = {"axis": Attribute("int", 0)}


def _gather_cases() -> Iterator[Case]:
    yield from (Case((5, 4, 19), [[0, 3], [-1, -4]], axis=axis) for axis in (0, 1, -1))
    yield from (Case((5,), 2), Case((3, 4), -1, axis=1), Case((3, 4), []), Case((3, 0), [2, 2]))
    yield Case((7, 33), np.array([6, 0, -7], np.int32))


@operator("Gather", [_DATA, index("indices")], attributes=_AXIS, cases=_gather_cases)
def gather(data: Spec, indices: Spec, *, axis: int) -> Spec:
    """The slices along an axis that the indices name, as `numpy.take`."""
    axis = normal_axis(axis, data.ndim)
    return Spec((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]), data.dtype)
