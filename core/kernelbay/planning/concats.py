"""Doing without a Concat: the calls that compute its inputs write them straight into its result.

Each input then lives as a slice of the result. An input that cannot, such as a feed, is copied there.
"""

from collections.abc import Mapping
from typing import NamedTuple

from kernelbay.devices.device import CACHE_LINE
from kernelbay.ops.shapes import normal_axis
from kernelbay.planning.schedule import Region, Traits
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Spec, unless_dense
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.sizes import Size, hint


class Part(NamedTuple):
    """One input of a Concat."""

    concat: Apply
    position: int


class InPlaceConcats(NamedTuple):
    """The Concats to do without, with the layout of each one's result, and the values that live in them."""

    layouts: Mapping[Apply, str]
    parts: Mapping[Value, Part]


NO_CONCATS = InPlaceConcats(layouts={}, parts={})


def find_in_place_concats(
    concats: Mapping[Apply, str], regions: Mapping[Value, Region], writers: Mapping[Value, Traits]
) -> InPlaceConcats:
    """Pick from a first schedule, in which every Concat copies.

    `concats` has the layout of each Concat's result, in running order, and `writers` the traits of the kernel
    that writes each computed value.
    """
    layouts: dict[Apply, str] = {}
    parts: dict[Value, Part] = {}
    for concat, layout in concats.items():
        whole = regions[concat.outputs[0]]
        own: dict[Value, Part] = {}
        for position, value in enumerate(concat.inputs):
            if value is None or value not in writers or value in parts or value in own:
                continue
            part = Part(concat, position)
            if _has_layout(regions[value].spec, layout) and can_write(
                writers[value], slice_of(whole, part).spec
            ):
                own[value] = part
        if own and _has_long_runs(concat, whole.spec) and not _grows_a_cache(concat, own):
            layouts[concat] = layout
            parts.update(own)
    return InPlaceConcats(layouts, parts)


def slice_of(whole: Region, part: Part) -> Region:
    """Where one of a Concat's inputs lies in its result."""
    axis = _axis(part.concat)
    values = [value for value in part.concat.inputs if value is not None]
    start = sum(value.shape[axis] for value in values[: part.position])
    shape = values[part.position].shape
    spec = Spec(shape, whole.spec.dtype, unless_dense(shape, whole.spec.strides))
    if spec.strided and spec.is_channels_last:
        spec = spec.in_layout(CHANNELS_LAST)
    return Region(whole.storage, spec, whole.offset + start * whole.spec.strides[axis] * spec.dtype.itemsize)


def can_write(traits: Traits, spec: Spec) -> bool:
    """Whether a kernel can write its first output with these strides."""
    if traits.follows_layout:
        return traits.takes_slices or _has_layout(spec, PLAIN) or _has_layout(spec, CHANNELS_LAST)
    if traits.layout == CHANNELS_LAST and traits.takes_slices:
        return spec.is_slice_of_channels
    return _has_layout(spec, traits.layout)


def _has_layout(spec: Spec, layout: str) -> bool:
    return spec.is_channels_last if layout == CHANNELS_LAST else not spec.strided


def _axis(concat: Apply) -> int:
    return normal_axis(concat.attributes["axis"], concat.outputs[0].ndim)


def _has_long_runs(concat: Apply, whole: Spec) -> bool:
    """Whether every input lies in stretches of a cache line or more. Shorter ones slow its readers down."""
    axis = _axis(concat)
    run = hint(whole.strides[axis]) * whole.dtype.itemsize
    sizes = [value.shape[axis] for value in concat.inputs if value is not None]
    return len(sizes) > 1 and hint(whole.size) > 0 and all(hint(size) * run >= CACHE_LINE for size in sizes)


def _grows_a_cache(concat: Apply, in_place: Mapping[Value, Part]) -> bool:
    """Whether an input that must be copied has a changing length, as a decoder's past keys do.

    Every new length would then move the other inputs, and their kernels would have to be reshaped for it.
    """
    axis = _axis(concat)
    copied = [value for value in concat.inputs if value is not None and value not in in_place]
    return any(isinstance(value.shape[axis], Size) for value in copied)
