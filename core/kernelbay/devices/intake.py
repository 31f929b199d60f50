"""Turn what callers pass into tensors that kernels can read."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.errors import DTypeError
from kernelbay.ops.call import Operation
from kernelbay.ops.definition import Input
from kernelbay.tensors import BOOL, FLOATS, INTEGERS, Array, DType, Tensor, dtype_name, dtype_named

_DLPACK_HOST = (1, 3)  # plain memory, and memory pinned for CUDA


def is_literal(given: Any) -> bool:
    """Whether `given` is a Python value, which has no dtype of its own."""
    return isinstance(given, int | float | str | list | tuple | range) and not isinstance(given, np.generic)


def take_inputs(
    operation: Operation, given: Sequence[Any], devices: Iterable[Device]
) -> tuple[list[Tensor | None], Device]:
    """The operation's inputs, one for each position, and the device that holds them."""
    if not isinstance(given, list | tuple):
        raise DTypeError(
            f"{operation.name}: inputs go in a list, as in [x]; got a bare {type(given).__name__}"
        )
    inputs = operation.arrange(given)
    homes: dict[Device, str] = {}
    for position, value in enumerate(inputs):
        if value is None or is_literal(value):
            continue
        formal = operation.definition.input_at(position)
        tensor, device = take_tensor(value, devices, f"{operation.name}: {formal.name}")
        inputs[position] = device.download(tensor) if formal.role == "static" else tensor
        if formal.role != "static" and position not in operation.named_inputs:
            homes.setdefault(device, formal.name)
    if len(homes) > 1:
        places = ", ".join(f"{name} is on {device.name}" for device, name in homes.items())
        raise DTypeError(f"{operation.name}: inputs must be on one device: {places}")
    return with_literals_typed(operation, inputs), next(iter(homes), HOST)


def take_tensor(given: Any, devices: Iterable[Device], label: str) -> tuple[Tensor, Device]:
    if not isinstance(given, np.ndarray):
        for device in devices:
            if (tensor := device.adopt(given)) is not None:
                return tensor, device
    return host_array(given, label), HOST


def host_array(given: Any, label: str) -> Array:
    """An aligned, native-endian NumPy array, copied only where `given` is not one."""
    array = given if type(given) is np.ndarray else _view_on_host(given, label)
    if array.dtype.kind == "U":
        return array.astype(object)
    whole_strides = not array.itemsize or not any(stride % array.itemsize for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and whole_strides:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _view_on_host(given: Any, label: str) -> Array:
    kind = type(given).__name__
    if "numpy.ma" in sys.modules and isinstance(given, np.ma.MaskedArray):
        raise DTypeError(f"{label} is a masked array, whose mask would be ignored; pass .filled(value)")
    exported = hasattr(given, "__dlpack__")
    if hasattr(given, "__cuda_array_interface__") or (
        hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] not in _DLPACK_HOST
    ):
        raise DTypeError(f"{label} is a {kind} on a device that no working backend provides")
    if not exported and not hasattr(given, "__array__") and not hasattr(given, "__array_interface__"):
        raise DTypeError(f"{label} is a {kind}; pass an array, a number or a list of numbers")
    try:
        return np.from_dlpack(given) if exported and not hasattr(given, "__array__") else np.asarray(given)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise DTypeError(f"{label} is a {kind} that cannot be read as an array: {error}") from error


def with_literals_typed(operation: Operation, inputs: list[Any]) -> list[Any]:
    """Replace Python numbers and lists by arrays of the dtype that their position requires."""
    formals = [operation.definition.input_at(position) for position in range(len(inputs))]
    literals = {
        position: _natural(value, f"{operation.name}: {formals[position].name}")
        for position, value in enumerate(inputs)
        if is_literal(value)
    }
    for position, literal in literals.items():
        formal = formals[position]
        peers = [p for p, peer in enumerate(formals) if p == position or peer.group == (formal.group or "")]
        typed = [inputs[p].dtype for p in peers if inputs[p] is not None and not is_literal(inputs[p])]
        dtype = typed[0] if typed else _default_dtype(formal, [literals[p] for p in peers if p in literals])
        inputs[position] = cast_literal(literal, dtype, f"{operation.name}: {formal.name}")
    return inputs


def _natural(literal: Any, label: str) -> Array:
    try:
        return np.array(literal)
    except ValueError:
        raise DTypeError(f"{label} is a list whose rows differ in length") from None


def _default_dtype(formal: Input, literals: list[Array]) -> DType:
    """With no array to follow: float32 as in ONNX, int64, bool or text, as far as the position allows."""
    kinds = {literal.dtype.kind for literal in literals if literal.size}
    wanted = (
        "object" if "U" in kinds else "float32" if "f" in kinds else "bool" if kinds == {"b"} else "int64"
    )
    return dtype_named(wanted if wanted in formal.dtypes else formal.dtypes[0])


def cast_literal(literal: Any, dtype: DType, label: str) -> Array:
    """A Python value as `dtype`. Rounding to a float's precision is allowed; any other change is not."""
    natural = _natural(literal, label)
    if dtype.hasobject and natural.dtype.kind == "U":
        return natural.astype(object)
    if natural.dtype.kind not in "biuf":
        raise DTypeError(f"{label} holds something other than numbers that fit {dtype_name(dtype)}")
    with np.errstate(all="ignore"):
        cast = natural.astype(dtype)
        if dtype_name(dtype) in INTEGERS + BOOL:
            lost = cast.astype(object) != np.array(literal, object)
        else:
            rounded = cast.astype(np.float64) if dtype_name(dtype) in FLOATS else cast
            lost = (np.isfinite(natural) != np.isfinite(rounded)) | ((rounded == 0) != (natural == 0))
    if np.any(lost):
        raise DTypeError(
            f"{label} must be {dtype_name(dtype)}, which cannot hold {natural[lost].flat[0]}; "
            "pass arrays of a dtype that can"
        )
    return cast
