"""Specs whose sizes, strides and values may be symbolic."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from kernelbay.ops.call import Call
from kernelbay.tensors import Spec, unless_dense
from kernelbay.tracing.sizes import Size, Sizes

FEW = 16
"""A known value of up to this many elements is told apart by its contents."""


def is_symbolic(spec: Spec) -> bool:
    """Whether the value is an array of `Size` objects. Tensors of strings never get into a trace."""
    return spec.value is not None and spec.value.dtype.hasobject


def spec_key(spec: Spec | None, *, whole: bool = False) -> Hashable:
    """Equal for specs that differ at most in a large constant's contents; with `whole`, not even in those."""
    if spec is None or spec.value is None:
        return spec and spec[:3]
    if is_symbolic(spec):
        return *spec[:3], tuple(spec.value.flat)
    return *spec[:3], spec.value.tobytes() if whole or spec.value.size <= FEW else None


def call_key(call: Call) -> Hashable:
    roles = (call.definition.input_at(position).role for position in range(len(call.inputs)))
    return tuple(spec_key(spec, whole=role == "static") for spec, role in zip(call.inputs, roles))


def sizes_in(spec: Spec) -> Iterator[Size]:
    elements: Any = spec.value.flat if spec.value is not None and is_symbolic(spec) else ()
    return (size for size in (*spec.shape, *(spec.strided or ()), *elements) if type(size) is Size)


def sized_spec(spec: Spec, sizes: Sizes) -> Spec:
    shape, value = sizes.of(spec.shape), spec.value
    if value is not None and value.dtype.hasobject:
        value = np.array(sizes.of(value.flat), spec.dtype).reshape(shape)
    return Spec(shape, spec.dtype, spec.strided and unless_dense(shape, sizes.of(spec.strided)), value)


def sized_call(call: Call, sizes: Sizes) -> Call:
    """The call as a kernel sees it. A value that changes with the sizes is no constant, so it is left out."""
    inputs = []
    for position, spec in enumerate(call.inputs):
        if spec and is_symbolic(spec) and call.definition.input_at(position).role != "static":
            spec = spec._replace(value=None)
        inputs.append(spec and sized_spec(spec, sizes))
    outputs = tuple([sized_spec(spec, sizes) for spec in call.outputs])
    return Call(call.definition, call.attributes, tuple(inputs), outputs, call.output_count, call.dtype)
