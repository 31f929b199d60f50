"""Turn what callers pass into tensors that kernels can read."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.devices.literals import is_literal, with_literals_typed
from kernelbay.errors import DTypeError
from kernelbay.ops.call import Operation
from kernelbay.tensors import Array, Tensor

_DLPACK_HOST = (1, 3)  # plain memory, and memory pinned for CUDA


def take_inputs(
    operation: Operation,
    given: Sequence[Any],
    devices: Iterable[Device],
    default: Device = HOST,
    constants: Collection[int] = (),
) -> tuple[list[Tensor | None], Device]:
    """The operation's inputs, one for each position, and the device that holds them.

    Constants on the `default` device, where host inputs are computed, go with inputs from anywhere.
    """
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
        if formal.role == "static":  # Its values decide shapes, so it is read on the host.
            inputs[position] = device.download(tensor)
            continue
        inputs[position] = tensor
        is_named_on_host = device is HOST and position in operation.named_inputs
        is_constant_in_place = device is default and position in constants
        if not is_named_on_host and not is_constant_in_place:
            homes.setdefault(device, formal.name)
    if len(homes) > 1:
        places = ", ".join(f"{name} is on {device.name}" for device, name in homes.items())
        raise DTypeError(f"{operation.name}: inputs must be on one device: {places}")
    return with_literals_typed(operation, inputs), next(iter(homes), HOST)


def take_tensor(given: Any, devices: Iterable[Device], label: str) -> tuple[Tensor, Device]:
    """`given` as a tensor that kernels can read, and the device that holds it."""
    tensor, device = view_tensor(given, devices, label)
    if device is HOST:
        tensor = host_array(tensor, label)
    return tensor, device


def view_tensor(
    given: Any, devices: Iterable[Device], label: str, *, to_write: bool = False
) -> tuple[Tensor, Device]:
    """`given` as a tensor of the device that holds it. One `to_write` is never a copy."""
    if type(given) is np.ndarray:
        return given, HOST
    try:
        # PyTorch lends the memory of a negated view without saying that it is negated.
        if hasattr(given, "is_neg") and given.is_neg():
            raise ValueError("its negation is still pending; pass .resolve_neg()")
        for device in devices:
            if (tensor := device.adopt(given)) is not None:
                return tensor, device
        return _view_on_host(given, to_write), HOST
    except MemoryError:
        raise
    except Exception as error:  # each library has its own way to refuse
        raise DTypeError(f"{label} is a {type(given).__name__} that cannot be used: {error}") from error


def host_array(given: Any, label: str) -> Array:
    """An aligned, native-endian NumPy array, copied only where `given` is not one."""
    array: Array = given if type(given) is np.ndarray else view_tensor(given, (), label)[0]
    if array.dtype.kind in "UT":
        return array.astype(object)
    if not array.itemsize:
        raise DTypeError(f"{label} has the dtype {array.dtype}, whose elements hold nothing")
    whole_strides = not any(stride % array.itemsize for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and whole_strides:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _view_on_host(given: Any, to_write: bool) -> Array:
    if hasattr(given, "__cuda_array_interface__") or (
        hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] not in _DLPACK_HOST
    ):
        raise TypeError(
            "it is on a device that no working backend provides, or this call takes only the host's "
            "memory: copy it to the host first"
        )
    exported = hasattr(given, "__dlpack__")
    # `__array__` may return a copy, to which nothing can be written; DLPack shares the memory.
    readable = hasattr(given, "__array__") or hasattr(given, "__array_interface__")
    if isinstance(given, np.ndarray) or (readable and not to_write):
        try:
            array = np.asanyarray(given)
        except TypeError:  # a dtype that NumPy lacks, which DLPack may carry
            if not exported:
                raise
        else:
            if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
                raise TypeError("the mask of a masked array would be ignored; pass .filled(value)")
            return np.asarray(array)
    if not exported:
        wanted = "an array that can be written" if to_write else "an array, a number or a list of numbers"
        raise TypeError(f"pass {wanted}")
    from kernelbay.devices import dlpack

    return dlpack.view_of(given)
