"""The limits on a model. They lie far above real ones, and stop a small file from asking for the world."""

from math import prod

from kernelbay.errors import ShapeError
from kernelbay.tensors import Spec

MAX_DEPTH = 30
"""Subgraphs and function calls inside one another. Protobuf itself reads only 32 levels of subgraphs."""
MAX_NODES = 500_000
"""Counting those in subgraphs, and a function's at each call."""
MAX_INLINED_BYTES = 2**30
"""The size of all function bodies with their constants, counted at each call."""
MAX_TENSOR_BYTES = 2**36
"""For any one tensor, whether stored or computed."""
MAX_MADE_UP_BYTES = 2**32
"""For an input that is made up from its shape, where a slip of the finger must not fill the memory."""


def check_size(tensor: Spec, name: str) -> None:
    if tensor.nbytes > MAX_TENSOR_BYTES:
        raise ShapeError(f"{name} is {tensor}, past the limit of {MAX_TENSOR_BYTES >> 30} GiB for a tensor")


def check_made_up(tensor: Spec) -> Spec:
    if prod(size or 1 for size in tensor.shape) * tensor.dtype.itemsize > MAX_MADE_UP_BYTES:
        raise ShapeError(f"{tensor} is past the limit of {MAX_MADE_UP_BYTES >> 30} GiB for a made-up input")
    return tensor
