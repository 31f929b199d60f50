"""Specs whose sizes, strides and values may be symbolic: keys for them, and the way back to integers."""

from collections.abc import Hashable, Iterator

from kernelbay.ops.call import Call
from kernelbay.tensors import Spec, unless_dense
from kernelbay.tracing.sizes import Size, Sizes

FEW = 16
"""A known value of up to this many elements is told apart by its contents, and a larger one by identity."""


def is_symbolic(spec: Spec) -> bool:
    """Whether the value is an array of `Size` objects. Tensors of strings never get into a trace."""
    return spec.value is not None and spec.value.dtype.hasobject


def spec_key(spec: Spec | None, *, whole: bool = False) -> Hashable:
    """A key that ignores nothing but a large constant's contents; with `whole`, not even those."""
    if spec is None:
        return None
    if spec.value is None:
        return spec.shape, spec.dtype, spec.strided
    contents: Hashable = None
    if is_symbolic(spec):
        contents = tuple(spec.value.flat)
    elif whole or spec.value.size <= FEW:
        contents = spec.value.tobytes()
    return spec.shape, spec.dtype, spec.strided, contents


def call_key(call: Call) -> Hashable:
    """A key for the call's precision and inputs. A static input's contents count: they decide shapes."""
    inputs = [spec_key(spec, whole=_is_static(call, position)) for position, spec in enumerate(call.inputs)]
    return call.precision, *inputs


def _is_static(call: Call, position: int) -> bool:
    return call.definition.input_at(position).role == "static"


def sizes_in(spec: Spec) -> Iterator[Size]:
    """The symbolic sizes in the spec's shape, strides and value."""
    numbers: list[object] = [*spec.shape, *(spec.strided or ())]
    if spec.value is not None and is_symbolic(spec):
        numbers.extend(spec.value.flat)
    return (number for number in numbers if type(number) is Size)


def sized_spec(spec: Spec, sizes: Sizes) -> Spec:
    """The spec with an integer in the place of each symbolic size."""
    shape = sizes.of(spec.shape)
    strided = unless_dense(shape, sizes.of(spec.strided)) if spec.strided else None
    value = spec.value
    if value is not None and value.dtype.hasobject:
        value = sizes.array(value.flat, spec.dtype).reshape(shape)
    return Spec(shape, spec.dtype, strided, value)


def sized_call(call: Call, sizes: Sizes) -> Call:
    """The call as a kernel sees it. A value that changes with the sizes is no constant, so it is left out."""
    inputs = []
    for position, spec in enumerate(call.inputs):
        if spec and is_symbolic(spec) and not _is_static(call, position):
            spec = spec._replace(value=None)
        inputs.append(sized_spec(spec, sizes) if spec else None)
    outputs = [sized_spec(spec, sizes) for spec in call.outputs]
    return call._replace(inputs=tuple(inputs), outputs=tuple(outputs))
