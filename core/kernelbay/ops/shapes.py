"""Shape arithmetic that definitions and kernels share."""

from collections.abc import Iterable

from kernelbay.errors import ShapeError
from kernelbay.tensors import Shape, Spec


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ShapeError(
                    f"sizes {result[axis]} and {size} do not broadcast (they must be equal, or 1)"
                )
    return tuple(result)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` stretches to `target` without enlarging it."""
    pairs = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(size == 1 or size == wanted for size, wanted in pairs)


def broadcast_strides(spec: Spec, target: Shape) -> Shape:
    """Strides that read `spec` as if it had the shape `target`."""
    own = (0 if size == 1 else stride for size, stride in zip(spec.shape, spec.strides))
    return (*[0] * (len(target) - spec.ndim), *own)


def normal_axis(axis: int, rank: int, name: str = "axis") -> int:
    if not -rank <= axis < rank:
        span = f"[{-rank}, {rank - 1}]" if rank else "a tensor with no axes"
        raise ShapeError(f"{name} {axis} is outside {span}")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int, name: str = "axes") -> Shape:
    result = tuple(normal_axis(axis, rank, f"{name} entry") for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"{name} names an axis twice")
    return result
