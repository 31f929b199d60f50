"""Shape arithmetic that definitions and kernels share."""

from collections.abc import Iterable, Sequence
from math import ceil, isfinite
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.tensors import Shape, Spec


def ceil_div(count: int, size: int) -> int:
    """`count / size`, rounded up."""
    return -(-count // size)


def broadcast(*shapes: Shape) -> Shape:
    """The shape to which all these stretch, by NumPy's rule."""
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
    added = (0,) * (len(target) - spec.ndim)
    return added + tuple(own)


def normal_axis(axis: int, rank: int, name: str = "axis") -> int:
    """`axis`, checked and counted from the front. `name` is for the error."""
    if not -rank <= axis < rank:
        span = f"[{-rank}, {rank - 1}]" if rank else "a tensor with no axes"
        raise ShapeError(f"{name} {axis} is outside {span}")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int, name: str = "axes") -> Shape:
    """Distinct `axes`, checked and counted from the front, in the order given."""
    result = tuple(normal_axis(axis, rank, f"{name} entry") for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"{name} names an axis twice")
    return result


def reduced_axes(rank: int, axes: Sequence[int] | None, noop_with_empty_axes: int) -> Shape:
    """The axes that a Reduce operator folds, in increasing order."""
    if not axes:
        return () if noop_with_empty_axes else tuple(range(rank))
    return tuple(sorted(normal_axes(axes, rank)))


def slice_ranges(
    shape: Shape,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> list[tuple[int, int, int]]:
    """What Slice takes along each axis of `shape`: start, count and step. With count 0, ignore the start."""
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError("starts, ends, axes and steps need one length")
    ranges = [(0, size, 1) for size in shape]
    for axis, start, end, step in zip(normal_axes(axes, len(shape)), starts, ends, steps):
        size = shape[axis]
        if start < 0:
            start = start + size
        if end < 0:
            end = end + size
        if step > 0:
            start = min(max(start, 0), size)
            span = min(end, size) - start
        elif step < 0:
            start = min(max(start, 0), size - 1)
            span = start - max(end, -1)
        else:
            raise ArgumentError("a step cannot be 0")
        if step == 1 or step == -1:
            ranges[axis] = (start, max(span, 0), step)
        else:
            count = max(ceil_div(span, max(step, -step)), 0)
            # A step that is never taken may be 2**63 - 1, which would overflow a stride.
            ranges[axis] = (start, count, step if count > 1 else 1)
    return ranges


def pad_widths(rank: int, pads: Sequence[int], axes: Sequence[int] | None = None) -> list[tuple[int, int]]:
    """What Pad adds before and after each of `rank` axes."""
    chosen = range(rank) if axes is None else normal_axes(axes, rank)
    if len(pads) != 2 * len(chosen):
        raise ShapeError(f"pads needs {2 * len(chosen)} entries: each axis's start, then each one's end")
    befores = pads[: len(chosen)]
    afters = pads[len(chosen) :]
    widths = dict(zip(chosen, zip(befores, afters)))
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def split_sizes(size: int, split: Sequence[int] | None, parts: int | None) -> list[int]:
    """The sizes that Split cuts an axis into: `split`, or equal parts of which the last may be smaller."""
    if split:
        if parts is not None and parts != len(split):
            raise ArgumentError(f"split has {len(split)} sizes for {parts} outputs")
        if any(part < 0 for part in split) or sum(split) != size:
            raise ShapeError(f"split must be sizes that add up to {size}")
        return list(split)
    if parts is None or parts < 1:
        raise ArgumentError("needs `split`, or a positive `num_outputs`")
    part = (size + parts - 1) // parts
    if part * (parts - 1) > size:
        raise ShapeError(f"a size of {size} does not give {parts} parts of {part} with only the last smaller")
    last = size - part * (parts - 1)
    return [part] * (parts - 1) + [last]


def range_length(start: Any, limit: Any, delta: Any, *, whole: bool) -> int:
    """The number of elements in a Range, of integers (`whole`) or of floats."""
    if delta == 0:
        raise ArgumentError("delta cannot be 0")
    if not whole and not isfinite((limit - start) / delta):
        raise ArgumentError("start, limit and delta must be finite")
    length: int = -((start - limit) // delta) if whole else ceil((limit - start) / delta)
    return max(length, 0)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size at a non-negative `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def integers(spec: Spec, name: str) -> list[int]:
    """A static input that is a list. A single number stands for a list of one."""
    if spec.ndim > 1:
        raise ShapeError(f"{name} must be a flat list, not {spec}")
    return spec.tolist()


def sizes(spec: Spec, name: str) -> Shape:
    """A static input that is a shape."""
    shape = tuple(integers(spec, name))
    if any(size < 0 for size in shape):
        raise ShapeError(f"{name} cannot have a negative entry")
    return shape


def require_scalar(spec: Spec | None, name: str) -> None:
    """Exporters write a scalar with no axis or with one of size 1, so both are taken."""
    if spec and spec.shape not in ((), (1,)):
        raise ShapeError(f"{name} must be a single number")


def scalar(spec: Spec, name: str) -> Any:
    """A static input that is one number."""
    require_scalar(spec, name)
    return spec.tolist()[0]
