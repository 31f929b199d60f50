"""The text under which calls that are alike share their records."""

from math import ceil, isfinite
from typing import Any

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.tensors import Spec, dtype_name

_AXES = 8  # a static value up to this may be an axis, whose neighbour means something else
_SHOWN = 16


def bucket(size: int) -> int:
    """The next power of two, so that 512 successive lengths make ten buckets."""
    return size and 1 << (size - 1).bit_length()


def signature(call: Call) -> str:
    """The operator, with its inputs' dtypes, bucketed shapes, layouts and constancy, and its attributes."""
    definition = call.definition
    inputs = [
        _input(spec, definition.input_at(p).role) if spec else "-" for p, spec in enumerate(call.inputs)
    ]
    while inputs and inputs[-1] == "-":
        inputs.pop()
    attributes = [f"{name}={_value(value)}" for name, value in call.attributes.items() if value is not None]
    outputs = [f"outputs={call.output_count}"] * (call.output_count != 1)
    return f"{definition.qualified_name}({', '.join(inputs + attributes + outputs)})"


def _input(spec: Spec, role: str) -> str:
    if role == "static" and spec.size <= _SHOWN:
        return f"[{','.join(map(_static, spec.tolist()))}]"
    text = f"{dtype_name(spec.dtype)}[{','.join(str(bucket(size)) for size in spec.shape)}]"
    return f"{'const ' * (spec.value is not None)}{text}{_layout(spec)}"


def _static(value: Any) -> str:
    """Static inputs hold sizes too, as Reshape's does, and these must not each be tuned."""
    if isinstance(value, int | float) and isfinite(value) and abs(value) > _AXES:
        return f"{'-' * (value < 0)}{bucket(ceil(abs(value)))}"
    return str(value)


def _layout(spec: Spec) -> str:
    """The axes from the outermost in memory to the innermost, leaving out those that are broadcast."""
    if spec.strided is None:
        return ""
    steps = {axis: abs(stride) for axis, stride in enumerate(spec.strided) if stride and spec.shape[axis] > 1}
    order = sorted(steps, key=lambda axis: -steps[axis])
    gaps = " with gaps" * (min(steps.values(), default=1) > 1)
    return f" strided {'>'.join(map(str, order))}{gaps}"


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _SHOWN else str(Spec.of(value))
    if isinstance(value, tuple):
        return f"[{','.join(map(_value, value))}]"
    # Any other object's text may hold its address, which no later process would match.
    return str(value) if isinstance(value, int | float | str | np.dtype) else type(value).__name__
