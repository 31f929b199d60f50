"""A single call of a kernel that wants its tensors in another layout. In a model, the plan sees to that."""

from collections.abc import Sequence
from typing import Any

from kernelbay.devices.device import HOST
from kernelbay.dispatch.executable import Executable
from kernelbay.kernels.kernel import Context
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Array, Spec, Tensor


def can_lay_out(entry: Entry) -> bool:
    """Whether the core can bring tensors into the layout that the kernel wants."""
    if entry.place.layout == CHANNELS_LAST:
        return entry.place.device == HOST.name
    return entry.place.layout == PLAIN


def as_received(call: Call, entry: Entry) -> Call:
    """The call as the kernel sees it, after any copies that it asks for."""
    kernel = entry.kernel
    if kernel.layout == PLAIN and not kernel.contiguous:
        return call
    inputs = list(call.inputs)
    for position, spec in enumerate(inputs):
        if spec and kernel.layout != PLAIN and position in kernel.laid_out:
            inputs[position] = spec if spec.is_channels_last else spec.in_layout(kernel.layout)
        elif spec and kernel.contiguous:
            inputs[position] = spec.in_layout(PLAIN)
    outputs = tuple(spec.in_layout(kernel.layout) for spec in call.outputs)
    return call._replace(inputs=tuple(inputs), outputs=outputs)


class ChannelsLastExecutable(Executable):
    """Takes tensors of any strides and gives row-major ones. `inner` is bound to the call as received."""

    def __init__(self, call: Call, received: Call, inner: Executable, context: Context) -> None:
        self.entry = inner.entry
        self.launch = inner.launch
        self.outputs = call.outputs
        self._device = context.device
        self._emit = context.emit
        self._inner = inner
        self._converted = [
            (position, bool(wanted.strided))
            for position, (given, wanted) in enumerate(zip(call.inputs, received.inputs))
            if given and wanted and given.strided != wanted.strided
        ]
        """The position of each input that must be copied, and whether the copy has its channels last."""

    def compute(self, inputs: Sequence[Tensor | None]) -> Any:
        results = [y if y.flags.c_contiguous else self._emit("Identity", y) for y in self._results(inputs)]
        return results[0] if len(results) == 1 else tuple(results)

    def write(self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        for result, output in zip(self._results(inputs), outputs):
            output[...] = result

    def _results(self, inputs: Sequence[Tensor | None]) -> list[Array]:
        received: list[Any] = list(inputs)
        for position, wants_channels_last in self._converted:
            x = received[position]
            if wants_channels_last:
                received[position] = _channels_first(self._emit("Identity", _channels_last(x)))
            else:
                received[position] = self._emit("Identity", x)
        outputs = [self._empty(spec) for spec in self.outputs]
        self._inner.write(received, outputs)
        return outputs

    def _empty(self, spec: Spec) -> Array:
        """An array of the spec's shape that has its channels last in memory."""
        if spec.ndim <= 2:
            array: Array = self._device.empty(spec.shape, spec.dtype)
            return array
        batch, channels, *space = spec.shape
        return _channels_first(self._device.empty((batch, *space, channels), spec.dtype))


def _channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def _channels_first(x: Array) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))
