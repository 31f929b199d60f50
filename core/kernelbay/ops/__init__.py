"""What operators mean: attributes, checks, output shapes and test cases.

The names here are public, for plugins that define operators or need their shape arithmetic.
"""

from typing import TYPE_CHECKING

from kernelbay.lazy_names import LazyNames
from kernelbay.ops.definition import (
    Attribute,
    Case,
    Emit,
    Input,
    OpDefinition,
    Random,
    coefficient,
    flag,
    index,
    operator,
    static,
)
from kernelbay.ops.onnx_types import as_dtype
from kernelbay.ops.shapes import (
    broadcast,
    broadcast_strides,
    broadcasts_to,
    ceil_div,
    normal_axes,
    normal_axis,
    pad_widths,
    range_length,
    reduced_axes,
    slice_ranges,
    split_sizes,
)
from kernelbay.tensors import (
    BOOL,
    CHANNELS_LAST,
    EVERY,
    FLOAT8,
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
    round_up,
    unless_dense,
)

if TYPE_CHECKING:
    from kernelbay.ops.contraction import EinsumStep, einsum_steps
    from kernelbay.ops.ml.forest import Forest
    from kernelbay.ops.ml.linear import LinearModel, SupportVectorMachine
    from kernelbay.ops.ml.lookup import Lookup
    from kernelbay.ops.ml.ngrams import NGrams
    from kernelbay.ops.ml.patterns import Pattern, compiled_pattern
    from kernelbay.ops.ml.scoring import Scoring
    from kernelbay.ops.ml.texts import texts_of
    from kernelbay.ops.resampling import AxisSampling, cubic_weights, resize_samplings
    from kernelbay.ops.standard.attention import FROM_CACHE
    from kernelbay.ops.standard.packed import LEAST_PEAK, rounds_activations
    from kernelbay.ops.views import VIEW_OPERATORS, views_of
    from kernelbay.ops.windows import Window, sliding_window, transposed_window
else:
    _lazy = LazyNames(
        __name__,
        {
            "kernelbay.ops.contraction": ["EinsumStep", "einsum_steps"],
            "kernelbay.ops.ml.forest": ["Forest"],
            "kernelbay.ops.ml.linear": ["LinearModel", "SupportVectorMachine"],
            "kernelbay.ops.ml.lookup": ["Lookup"],
            "kernelbay.ops.ml.ngrams": ["NGrams"],
            "kernelbay.ops.ml.patterns": ["Pattern", "compiled_pattern"],
            "kernelbay.ops.ml.scoring": ["Scoring"],
            "kernelbay.ops.ml.texts": ["texts_of"],
            "kernelbay.ops.resampling": ["AxisSampling", "cubic_weights", "resize_samplings"],
            "kernelbay.ops.standard.attention": ["FROM_CACHE"],
            "kernelbay.ops.standard.packed": ["LEAST_PEAK", "rounds_activations"],
            "kernelbay.ops.views": ["VIEW_OPERATORS", "views_of"],
            "kernelbay.ops.windows": ["Window", "sliding_window", "transposed_window"],
        },
    )
    __getattr__ = _lazy.get
    __dir__ = _lazy.listing

__all__ = [
    "BOOL",
    "CHANNELS_LAST",
    "EVERY",
    "FLOAT8",
    "FLOATS",
    "FROM_CACHE",
    "INDICES",
    "INTEGERS",
    "LEAST_PEAK",
    "NUMBERS",
    "SIGNED",
    "UNSIGNED",
    "VIEW_OPERATORS",
    "Attribute",
    "AxisSampling",
    "Case",
    "DType",
    "EinsumStep",
    "Emit",
    "Forest",
    "Input",
    "LinearModel",
    "Lookup",
    "NGrams",
    "OpDefinition",
    "Pattern",
    "Random",
    "Scoring",
    "Shape",
    "SupportVectorMachine",
    "Tensor",
    "Window",
    "as_dtype",
    "broadcast",
    "broadcast_strides",
    "broadcasts_to",
    "ceil_div",
    "coefficient",
    "compiled_pattern",
    "cubic_weights",
    "dense_strides",
    "dtype_name",
    "dtype_named",
    "einsum_steps",
    "flag",
    "index",
    "normal_axes",
    "normal_axis",
    "operator",
    "pad_widths",
    "range_length",
    "reduced_axes",
    "resize_samplings",
    "round_up",
    "rounds_activations",
    "slice_ranges",
    "sliding_window",
    "split_sizes",
    "static",
    "texts_of",
    "transposed_window",
    "unless_dense",
    "views_of",
]
