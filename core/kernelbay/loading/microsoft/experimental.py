"""Operators that ONNX had as experiments before opset 10, and that ONNX Runtime still runs."""

from collections.abc import Sequence

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, WorkingPrecision


def scale(emit: Emitter, x: str, *, scale: float = 1.0) -> str:
    precision = WorkingPrecision(emit, x)
    return precision.narrow(emit("Mul", precision.widen(x), precision.number(scale)))


def affine(emit: Emitter, x: str, *, alpha: float = 1.0, beta: float = 0.0) -> str:
    precision = WorkingPrecision(emit, x)
    scaled = emit("Mul", precision.widen(x), precision.number(alpha))
    return precision.narrow(emit("Add", scaled, precision.number(beta)))


def image_scaler(emit: Emitter, x: str, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> str:
    """The image is [batch, channels, height, width], and `bias` has an entry for each channel."""
    precision = WorkingPrecision(emit, x)
    image = precision.widen(x)
    by_channel = emit("Reshape", emit.like(bias, image), [-1, 1, 1])
    return precision.narrow(emit("Add", emit("Mul", image, precision.number(scale)), by_channel))


def crop(emit: Emitter, x: str, *, border: Sequence[int], scale: Sequence[int] = ()) -> str:
    """`border` is left, top, right and bottom. `scale` is a height and a width, to replace the last two."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise ModelError(f"border takes four sizes and scale two, got {list(border)} and {list(scale)}")
    left, top, right, bottom = border
    if not scale:
        return emit("Pad", x, [0, 0, -top, -left, 0, 0, -bottom, -right])
    height, width = scale
    cropped = emit("Slice", x, [top, left], [top + height, left + width], [2, 3])
    # Slice would cut a window short that leaves the image. Reshape makes that an error.
    return emit("Reshape", cropped, [0, 0, height, width])


def dynamic_slice(emit: Emitter, x: str, starts: str, ends: str, axes: str | None = None) -> str:
    return emit("Slice", x, starts, ends, axes)


def mean_variance_normalization(
    emit: Emitter, x: str, *, across_channels: int = 0, normalize_variance: int = 1
) -> str:
    """Before opset 9, two flags stood in the place of a list of axes."""
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    if normalize_variance:
        return emit("MeanVarianceNormalization", x, axes=axes)
    return emit("Sub", x, emit("ReduceMean", x, axes))
