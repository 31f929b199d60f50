"""Tensors with known bytes all round them, so that a stray read or write shows."""

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.tensors import Array, Shape, Tensor, dense_strides

GUARD = 64  # elements on each side: a vector of the narrowest type, and a whole number of cache lines
AROUND_INPUTS = 0xFF  # NaN in a float, which spoils whatever is computed from it
AROUND_OUTPUTS = 0xA5  # not NaN, which adding to would leave as it is


class Guarded:
    """`tensor` holds `values` on `device`, with `strides` (in elements) if that is the host."""

    def __init__(self, device: Device, values: Array, byte: int, strides: Shape | None = None) -> None:
        self._device = device
        shape, dtype = values.shape, values.dtype
        steps = strides if strides and device is HOST and values.size else dense_strides(shape)
        reaches = [(size - 1) * step for size, step in zip(shape, steps)] if values.size else []
        self._start = GUARD - sum(reach for reach in reaches if reach < 0)
        self._end = self._start + sum(reach for reach in reaches if reach > 0) + bool(values.size)
        self._initial = np.empty(self._end + GUARD, dtype)
        if not dtype.hasobject:
            self._initial.view(np.uint8)[:] = byte
        self.values = _view(self._initial, self._start, shape, steps)
        """On the host. Where strides make elements share memory, they differ from those given."""
        self.values[...] = values
        self._memory = device.empty(self._initial.shape, dtype)
        self.restore()
        self.tensor: Tensor = (
            _view(self._memory, self._start, shape, steps)
            if device is HOST
            else self._memory[self._start : self._end].reshape(shape)
        )

    def restore(self) -> None:
        self._device.copy(self._device.upload(self._initial), self._memory)

    def changed(self) -> bool:
        return not _same(self._device.download(self._memory), self._initial)

    def overrun(self) -> str | None:
        """The side on which something was written outside the tensor."""
        now = self._device.download(self._memory)
        sides = {"before the start": slice(self._start), "past the end": slice(self._end, None)}
        return next((side for side, part in sides.items() if not _same(now[part], self._initial[part])), None)


def _view(memory: Array, start: int, shape: Shape, strides: Shape) -> Array:
    steps = [stride * memory.itemsize for stride in strides]
    buffer = memory if memory.dtype.hasobject else memory.view(np.uint8)  # bfloat16 exports no buffer
    return np.ndarray(shape, memory.dtype, buffer, start * memory.itemsize, steps)


def _same(first: Array, second: Array) -> bool:
    if first.dtype.hasobject:
        return np.array_equal(first, second)
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))
