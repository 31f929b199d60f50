"""What operators mean: attributes, checks, output shapes and test cases.

The names here are public, for plugins that define operators or need their shape arithmetic.
"""

from kernelbay.ops.definition import (
    Attribute,
    Case,
    Emit,
    Input,
    OpDefinition,
    Random,
    flag,
    index,
    operator,
    static,
)
from kernelbay.ops.shapes import broadcast, broadcast_strides, broadcasts_to, normal_axes, normal_axis
from kernelbay.ops.windows import Window, sliding_window, transposed_window
from kernelbay.tensors import (
    BOOL,
    EVERY,
    FLOATS,
    INDICES,
    INTEGERS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    DType,
    Shape,
    Tensor,
    dense_strides,
    dtype_name,
    dtype_named,
)

__all__ = [
    "BOOL",
    "EVERY",
    "FLOATS",
    "INDICES",
    "INTEGERS",
    "NUMBERS",
    "SIGNED",
    "UNSIGNED",
    "Attribute",
    "Case",
    "DType",
    "Emit",
    "Input",
    "OpDefinition",
    "Random",
    "Shape",
    "Tensor",
    "Window",
    "broadcast",
    "broadcast_strides",
    "broadcasts_to",
    "dense_strides",
    "dtype_name",
    "dtype_named",
    "flag",
    "index",
    "normal_axes",
    "normal_axis",
    "operator",
    "sliding_window",
    "static",
    "transposed_window",
]
