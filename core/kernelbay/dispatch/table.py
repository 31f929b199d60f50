"""The bounded table that lets a repeated call skip checking and dispatch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy import generic, ndarray

from kernelbay.bounded import remember
from kernelbay.devices.literals import is_literal
from kernelbay.kernels.native_shortcut import NativeShortcut
from kernelbay.tensors import Tensor

if TYPE_CHECKING:  # A new runtime imports this module, and a saved model starts without dispatching.
    from kernelbay.devices.device import Device
    from kernelbay.dispatch.executable import Executable
    from kernelbay.dispatch.request import Request

_LIMIT = 1024
_NATIVE_SHORTCUTS_PER_OPERATOR = 4
"""They are tried in turn, so each one delays the calls that it does not serve."""
_C_CONTIGUOUS = 0x1
"""Its bit in an array's `flags.num`."""

Shortcut: TypeAlias = Callable[[Sequence[Tensor | None]], Any]
"""Computes a call from its tensors just as the caller gives them, with no checks."""


def shortcut_key(options: tuple[Any, ...], tensors: Any) -> Hashable | None:
    """The options and the tensors' exact layouts, or None unless they are NumPy's or a device's own."""
    if type(tensors) is not list and type(tensors) is not tuple:
        return None
    key = options
    for tensor in tensors:
        if type(tensor) is ndarray:
            # The flags say whether it is aligned, and whether its strides follow from its shape.
            flags = tensor.flags.num
            key += (tensor.shape, tensor.dtype, flags if flags & _C_CONTIGUOUS else (flags, tensor.strides))
        elif tensor is None:
            key += (None,)
        elif (layout_key := getattr(tensor, "layout_key", None)) is not None:
            key += (layout_key,)
        else:
            return None
    return key


class CallTable:
    """Remembers executables by their requests' signatures, and shortcuts by the caller's own arguments."""

    def __init__(self) -> None:
        self._executables: dict[Hashable, Executable] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}
        """By `shortcut_key`."""
        self.native_shortcuts: dict[Hashable, tuple[NativeShortcut, ...]] = {}
        """By the options alone: native forms of the latest shortcuts, which check the tensors themselves."""

    def clear(self) -> None:
        # With new dicts, what another thread chose before this moment lands in the old ones.
        self._executables = {}
        self.shortcuts = {}
        self.native_shortcuts = {}

    def executable(self, signature: Hashable, make: Callable[[], Executable]) -> Executable:
        executables = self._executables
        return executables.get(signature) or remember(executables, signature, make(), _LIMIT)

    def shortcut(self, options: tuple[Any, ...], tensors: Any) -> Shortcut | None:
        """The shortcut of an earlier call with these options and with tensors of the same layouts."""
        try:
            return self.shortcuts.get(shortcut_key(options, tensors))
        except TypeError:  # An option cannot be hashed. The checks of a request will name it.
            return None

    def add_shortcut(
        self,
        options: tuple[Any, ...],
        given: Sequence[Any],
        *,
        positions: Sequence[int],
        request: Request,
        signature: Hashable,
        executable: Executable,
        with_native_shortcut: bool = False,
    ) -> None:
        """Let later calls go straight to `executable`, if that is safe.

        `given` are the caller's tensors, and `positions` says which of the request's inputs they became.
        `with_native_shortcut` is only for tensors that became the first inputs.
        """
        shortcuts = self.shortcuts
        native_shortcuts = self.native_shortcuts
        if self._executables.get(signature) is not executable:  # The table has been cleared since.
            return
        key = shortcut_key(options, given)
        if key is None or key in shortcuts or not _was_taken_as_given(request, given, positions):
            return
        shortcut = _shortcut(executable.compute, request.tensors, positions)
        if request.device is not request.home:
            shortcut = partial(_compute_on_device, shortcut, request.device)
            with_native_shortcut = False
        remember(shortcuts, key, shortcut, _LIMIT)
        tail = request.tensors[len(given) :]
        if with_native_shortcut and (native := executable.native_shortcut(given, tail)):
            latest = (native, *native_shortcuts.get(options, ()))[:_NATIVE_SHORTCUTS_PER_OPERATOR]
            remember(native_shortcuts, options, latest, _LIMIT)


def _was_taken_as_given(request: Request, given: Sequence[Any], positions: Sequence[int]) -> bool:
    """Whether a later call with the same layouts could skip the request, and get the same result."""
    for position, tensor in zip(positions, given):
        taken = request.tensors[position]
        if position in request.static:
            return False
        if request.device is request.home or tensor is None:
            if taken is not tensor:
                return False
        elif type(tensor) is not ndarray or taken is None or taken.dtype != tensor.dtype:
            return False
    # An `Op` keeps no copy of another library's tensor, which may change.
    named = request.operation.named_inputs.values()
    return all(is_literal(value) or isinstance(value, ndarray | generic) for value in named)


def _shortcut(compute: Shortcut, tensors: Sequence[Tensor | None], positions: Sequence[int]) -> Shortcut:
    """`compute` as a function of the inputs at `positions`. The others stay as they are in `tensors`."""
    fixed = [None if position in positions else tensor for position, tensor in enumerate(tensors)]
    if list(positions) != list(range(len(positions))):
        return partial(_compute_interleaved, compute, fixed, positions)
    if len(positions) < len(tensors):
        return partial(_compute_with_tail, compute, fixed[len(positions) :])
    return compute


def _compute_on_device(compute: Shortcut, device: Device, inputs: Sequence[Tensor | None]) -> Any:
    """Copy the host's arrays to the device, and the results back."""
    results = compute([None if array is None else device.upload(array) for array in inputs])
    if isinstance(results, tuple):
        return tuple(map(device.download, results))
    return device.download(results)


def _compute_with_tail(compute: Shortcut, tail: list[Tensor | None], inputs: Sequence[Tensor | None]) -> Any:
    return compute([*inputs, *tail])


def _compute_interleaved(
    compute: Shortcut, fixed: list[Tensor | None], positions: Sequence[int], inputs: Sequence[Tensor | None]
) -> Any:
    arranged = fixed.copy()
    for position, tensor in zip(positions, inputs):
        arranged[position] = tensor
    return compute(arranged)
