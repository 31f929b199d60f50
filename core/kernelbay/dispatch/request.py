"""A caller's operator and tensors, taken in and checked."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.devices.intake import take_inputs, view_tensor
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.forks import cached_property
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.op import frozen
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import Spec, Tensor, dtype_name

_MOST_BYTES = 2**62


class Request:
    """One call of an operator, as a caller made it.

    `tensors` has one entry for each position, on `device`, where the call will run. `home` is the device that
    the caller's tensors came from. Static inputs, whose values decide the outputs' shapes, stay on the host.
    """

    def __init__(
        self,
        operation: Operation,
        given: Sequence[Any],
        devices: Collection[Device],
        default: Device,
        constants: Collection[int] = (),
        precision: str = HIGHEST,
    ) -> None:
        self.operation = operation
        self.precision = precision
        self._devices = devices
        self.constants = _checked_constants(operation, constants, given)
        self.tensors, self.home = take_inputs(operation, given, devices, default, self.constants)
        self.device = default if self.home is HOST else self.home
        self.static = [
            position
            for position, tensor in enumerate(self.tensors)
            if tensor is not None and operation.definition.input_at(position).role == "static"
        ]
        if self.device is not HOST:
            for position, tensor in enumerate(self.tensors):
                if isinstance(tensor, np.ndarray) and position not in self.static:
                    self.tensors[position] = self.device.upload(tensor)

    @property
    def signature(self) -> Hashable:
        """Equal for requests that one executable serves."""
        layouts = tuple(None if t is None else (t.shape, t.dtype, t.strides) for t in self.tensors)
        static_values = tuple(frozen(self.tensors[position]) for position in self.static)
        return self.operation.key, self.device.name, layouts, static_values, self.precision

    @cached_property
    def call(self) -> Call:
        """The call as kernels see it, with its inputs checked and its outputs' shapes worked out."""
        specs = [self._spec(position, tensor) for position, tensor in enumerate(self.tensors)]
        call = self.operation.bind(specs)._replace(precision=self.precision)
        for output in call.outputs:
            if output.nbytes > _MOST_BYTES:
                raise ShapeError(f"{call.name}: the result would be {output}, which no memory can hold")
        return call

    def _spec(self, position: int, tensor: Tensor | None) -> Spec | None:
        if tensor is None:
            return None
        if position in self.static:  # copied, since the executable outlives the caller's array
            return Spec.of(tensor)._replace(value=tensor.copy())
        value = self.device.download(tensor) if position in self.constants else None
        return Spec.of(tensor)._replace(value=value)

    def run(self, executable: Executable, out: Any = None) -> Any:
        """The results, on the device that the inputs came from."""
        if out is None:
            results = executable.compute(self.tensors)
            if self.device is self.home:
                return results
            if isinstance(results, tuple):
                return tuple(map(self.device.download, results))
            return self.device.download(results)
        given = list(out) if isinstance(out, list | tuple) else [out]
        targets = [self._target(target) for target in given]
        if executable.outputs and self.device is self.home:
            self._check_targets(targets, executable.outputs)
            executable.write_anywhere(self.tensors, targets)
        else:
            results = self.run(executable)
            results = results if isinstance(results, tuple) else (results,)
            self._check_targets(targets, [Spec.of(result) for result in results])
            for result, target in zip(results, targets):
                self.home.copy(result, target)
        return given[0] if len(given) == 1 else tuple(given)

    def _target(self, given: Any) -> Tensor:
        name = self.operation.name
        target, device = view_tensor(given, self._devices, f"{name}: `out`", to_write=True)
        if device is not self.home:
            raise DTypeError(f"{name}: `out` is on {device.name}, but the inputs are on {self.home.name}")
        is_read_only = not target.flags.writeable if device is HOST else getattr(target, "read_only", False)
        if is_read_only:
            raise ArgumentError(f"{name}: `out` is read-only")
        is_broadcast = any(size > 1 and stride == 0 for size, stride in zip(target.shape, target.strides))
        if is_broadcast and 0 not in target.shape:
            raise ArgumentError(f"{name}: `out` is a broadcast view, whose elements share memory")
        return target

    def _check_targets(self, targets: Sequence[Tensor], outputs: Sequence[Spec]) -> None:
        name = self.operation.name
        if len(targets) != len(outputs):
            raise ArgumentError(f"{name}: `out` has {len(targets)} arrays for {len(outputs)} outputs")
        # Exactly where that is possible, since the columns of one matrix interleave without overlapping.
        overlap = np.shares_memory if self.home is HOST else self.home.overlap
        for position, (target, wanted) in enumerate(zip(targets, outputs)):
            if tuple(target.shape) != wanted.shape or dtype_name(target.dtype) != dtype_name(wanted.dtype):
                kind = DTypeError if tuple(target.shape) == wanted.shape else ShapeError
                raise kind(f"{name}: `out` is {Spec.of(target)}, but the result is {wanted}")
            if any(overlap(target, other) for other in targets[:position]):
                raise ArgumentError(f"{name}: the arrays in `out` overlap each other")


def _checked_constants(operation: Operation, constants: Any, given: Any) -> tuple[int, ...]:
    if isinstance(constants, str) or not isinstance(constants, Iterable):
        raise ArgumentError(f"{operation.name}: `constants` takes a list of positions, got {constants!r}")
    positions = tuple(constants)
    if not isinstance(given, list | tuple):  # Such inputs are refused later, in better words.
        return positions
    for position in positions:
        whole = type(position) is int or isinstance(position, np.integer)
        if not whole or not 0 <= position < len(given) or given[position] is None:
            raise ArgumentError(
                f"{operation.name}: `constants` takes positions among the {len(given)} inputs, "
                f"got {position!r}"
            )
    return positions
