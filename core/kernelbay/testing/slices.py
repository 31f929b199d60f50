"""Giving a kernel slices of larger tensors, as a plan does to one that sets `takes_slices`."""

from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.call import Call
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Spec, unless_dense

_OTHER_CHANNELS = 5
"""The gap beside each slice. It is odd, so that no row after the first starts on a vector."""


def in_slices(call: Call, kernel: Kernel, layout: str) -> Call:
    """The call with its first output, and the inputs that the kernel lays out, as slices along axis 1.

    `layout` is that of the larger tensors.
    """
    inputs = list(call.inputs)
    if kernel.layout != PLAIN:
        for position, spec in enumerate(inputs):
            if spec is not None and position in kernel.laid_out:
                inputs[position] = _sliced(spec, layout)
    other_outputs = [spec.in_layout(layout) for spec in call.outputs[1:]]
    return call._replace(inputs=tuple(inputs), outputs=(_sliced(call.outputs[0], layout), *other_outputs))


def layouts_of_slices(kernel: Kernel) -> tuple[str, ...]:
    """The layouts in which the kernel may be given slices."""
    return (PLAIN, CHANNELS_LAST) if kernel.follows_layout else (kernel.layout,)


def _sliced(spec: Spec, layout: str) -> Spec:
    if spec.ndim < 2 or spec.size == 0:
        return spec
    batch, channels, *space = spec.shape
    larger = Spec((batch, channels + _OTHER_CHANNELS, *space), spec.dtype).in_layout(layout)
    return spec._replace(strided=unless_dense(spec.shape, larger.strides))
