"""Tensors with known bytes all round them, so that a stray read or write shows."""

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.tensors import Array, Shape, Spec, Tensor, dense_strides

GUARD = 64  # elements on each side: a vector of the narrowest type, and a whole number of cache lines
AROUND_INPUTS = 0xFF  # NaN in a float, which spoils whatever is computed from it
AROUND_OUTPUTS = 0xA5  # not NaN, which adding to would leave as it is


class Guarded:
    """A tensor on `device` that holds `values`, with `strides` in elements. All memory round it is `byte`."""

    def __init__(self, device: Device, values: Array, byte: int, strides: Shape | None = None) -> None:
        self._device = device
        shape = values.shape
        dtype = values.dtype
        steps = strides if strides and values.size else dense_strides(shape)
        # The memory is a guard, the tensor's elements, and another guard. With a negative stride, the
        # element at index 0 is not the first in memory.
        reaches = [(size - 1) * step for size, step in zip(shape, steps)] if values.size else []
        origin = GUARD - sum(reach for reach in reaches if reach < 0)
        self._end = origin + sum(reach for reach in reaches if reach > 0) + 1 if values.size else origin
        self._initial = np.empty(self._end + GUARD, dtype)
        if not dtype.hasobject:
            self._initial.view(np.uint8)[:] = byte
        spec = Spec(shape, dtype, steps)
        self._spec = spec
        self._origin = origin
        self.values: Array = HOST.view(self._initial, origin * dtype.itemsize, spec)
        """On the host. Where strides make elements share memory, they differ from those given."""
        self.values[...] = values
        self._memory = device.empty(self._initial.shape, dtype)
        self.restore()
        self.tensor: Tensor = device.view(self._memory, origin * dtype.itemsize, spec)

    def restore(self) -> None:
        """Put back the values and the guards."""
        self._device.write(self._initial, self._memory)

    def changed(self) -> bool:
        """Whether any byte differs from what it was, in the tensor or round it."""
        return not _same(self._device.download(self._memory), self._initial)

    def overrun(self) -> str | None:
        """The side on which something was written outside the tensor."""
        now = self._device.download(self._memory)
        if not _same(now[:GUARD], self._initial[:GUARD]):
            return "before the start"
        if not _same(now[self._end :], self._initial[self._end :]):
            return "past the end"
        if self._end - GUARD > self.values.size and not now.dtype.hasobject:
            # With the tensor's own elements put back, any difference lies in the gaps between them.
            now = now.copy()
            HOST.view(now, self._origin * now.itemsize, self._spec)[...] = self.values
            if not _same(now, self._initial):
                return "between the rows"
        return None


def _same(first: Array, second: Array) -> bool:
    if first.dtype.hasobject:
        return np.array_equal(first, second)
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))
