"""The signature of a call: the key under which calls that are alike share their records.

An example is `MatMul(float32[64,128], const float32[128,128])`. Signatures are stored, so their spelling
is part of the format of records. A call that accepts less than the highest precision says so at the end, as
in `MatMul(...) at high`, so what was tuned for it is never found for a stricter call.
"""

from math import ceil, isfinite

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import Spec, dtype_name

KERNELS = "kernel"
"""The topic under which a signature's ranking of kernels is stored. Any other topic holds a verdict."""

_LARGEST_AXIS = 8  # A static value up to this may be an axis, and a neighbouring axis means something else.
_MOST_VALUES = 16  # A longer array is named by its dtype and shape, and not by its values.


def bucket(size: int) -> int:
    """Round a size up to a power of two, so that 512 successive lengths make ten buckets. 0 stays 0."""
    if size == 0:
        return 0
    return 1 << (size - 1).bit_length()


def signature(call: Call) -> str:
    """The operator, with its inputs' dtypes, bucketed shapes, layouts and constancy, and its attributes."""
    definition = call.definition
    parts = [
        "-" if spec is None else _input(spec, definition.input_at(position).role)
        for position, spec in enumerate(call.inputs)
    ]
    while parts and parts[-1] == "-":
        parts.pop()
    parts += [f"{name}={_attribute(value)}" for name, value in call.attributes.items() if value is not None]
    if call.output_count != 1:
        parts.append(f"outputs={call.output_count}")
    precision = "" if call.precision == HIGHEST else f" at {call.precision}"
    return f"{definition.qualified_name}({', '.join(parts)}){precision}"


def _input(spec: Spec, role: str) -> str:
    if role == "static" and spec.size <= _MOST_VALUES:
        return f"[{','.join(map(_static_value, spec.tolist()))}]"
    constancy = "" if spec.value is None else "const "
    sizes = ",".join(str(bucket(size)) for size in spec.shape)
    return f"{constancy}{dtype_name(spec.dtype)}[{sizes}]{_memory_order(spec)}"


def _static_value(value: object) -> str:
    """Bucket a large value, because static inputs such as Reshape's hold sizes."""
    if isinstance(value, int | float) and isfinite(value) and abs(value) > _LARGEST_AXIS:
        sign = "-" if value < 0 else ""
        return f"{sign}{bucket(ceil(abs(value)))}"
    return str(value)


def _memory_order(spec: Spec) -> str:
    """The axes from the outermost in memory to the innermost, leaving out those that are broadcast."""
    if spec.strided is None:
        return ""
    strides = {
        axis: abs(stride) for axis, stride in enumerate(spec.strided) if stride != 0 and spec.shape[axis] > 1
    }
    order = sorted(strides, key=lambda axis: -strides[axis])
    gaps = " with gaps" if min(strides.values(), default=1) > 1 else ""
    return f" strided {'>'.join(map(str, order))}{gaps}"


def _attribute(value: object) -> str:
    if isinstance(value, np.ndarray):
        if value.size <= _MOST_VALUES:
            return str(value.tolist())
        return f"{dtype_name(value.dtype)}[{','.join(map(str, value.shape))}]"
    if isinstance(value, tuple):
        return f"[{','.join(map(_attribute, value))}]"
    if isinstance(value, int | float | str | np.dtype):
        return str(value)
    # Any other object's text may hold its address, which no later process would match.
    return type(value).__name__
