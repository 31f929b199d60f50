"""What the kernels that sample images at positions from the data share."""

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import CHANNELS_LAST
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.views import View, temporary
from kernelbay_numba.target import Target


def declines_wide_offsets(images: Spec) -> str | None:
    """Gathers take offsets of 32 bits, in the image as it is or in a copy."""
    axes = zip(images.shape[1:], images.strides[1:])
    extent = sum((size - 1) * abs(stride) for size, stride in axes)
    dense_extent = Spec(images.shape[1:], images.dtype).size
    return "takes images that span under 2**30 elements" if max(extent, dense_extent) >= 2**30 else None


def with_channels_innermost(launch: NativeLaunch, target: Target, images: View) -> View:
    """The images if each pixel's channels lie together, and otherwise a copy in which they do."""
    if images.spec.strides[1] == 1 or images.spec.shape[1] == 1:
        return images
    copy = temporary(launch, Spec(images.spec.shape, images.spec.dtype).in_layout(CHANNELS_LAST))
    add_copy(launch, target, images, copy)
    return copy
