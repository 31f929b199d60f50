"""Window arithmetic: where a convolution or a pool reads, and how large its result is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute
from kernelbay.ops.shapes import ceil_div
from kernelbay.tensors import Shape

OPTIONAL_INTS = Attribute("ints", None)
WINDOW_ATTRIBUTES = {
    "auto_pad": Attribute("str", "NOTSET", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")),
    "dilations": OPTIONAL_INTS,
    "pads": OPTIONAL_INTS,
    "strides": OPTIONAL_INTS,
}


class Window(NamedTuple):
    """A window's geometry, with defaults and `auto_pad` resolved. Each field has one entry per spatial axis.

    Tap `k` of output `i` reads the input at `i * stride + k * dilation - pad_begin`.
    Under `ceil_mode` the last window may reach beyond `pads_end`.
    """

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads_begin: Shape
    pads_end: Shape
    output: Shape

    @property
    def extents(self) -> Shape:
        """The distance that one dilated window covers."""
        return _extents(self.kernel, self.dilations)


def sliding_window(sizes: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> Window:
    """The window of a convolution or pool over an input whose spatial shape is `sizes`."""
    kernel, strides, dilations, pads = _geometry(len(sizes), kernel, attributes)
    extents = _extents(kernel, dilations)
    auto_pad = attributes.get("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME"):
        # The pads make room for one window for each stride of the input.
        reach = ((size - 1) // step * step + extent for size, step, extent in zip(sizes, strides, extents))
        pads = _automatic(pads, [max(end - size, 0) for end, size in zip(reach, sizes)], auto_pad)
    elif auto_pad == "VALID":
        pads = _automatic(pads, [0] * len(sizes), auto_pad)
    begins = pads[: len(sizes)]
    ends = pads[len(sizes) :]
    output = []
    for axis, (size, extent, step, begin, end) in enumerate(zip(sizes, extents, strides, begins, ends), 2):
        slack = size + begin + end - extent  # how far the window can move
        last = slack // step  # the number of the last window
        if attributes.get("ceil_mode") and auto_pad == "NOTSET":
            last = min(ceil_div(slack, step), (size + begin - 1) // step)  # none may start in the end padding
        if last < 0:
            raise ShapeError(
                f"the window is larger than the input: on axis {axis}, kernel_shape {list(kernel)} with "
                f"dilations {list(dilations)} covers {extent}, and the input with its pads has "
                f"{size + begin + end}"
            )
        output.append(last + 1)
    return Window(kernel, strides, dilations, pads_begin=begins, pads_end=ends, output=tuple(output))


def transposed_window(sizes: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> Window:
    """The window of a transposed convolution: tap `k` of *input* `i` adds to the *output* that it would read.

    `output_padding` is taken off `pads_end`. A negative entry there means outputs that no tap reaches.
    """
    rank = len(sizes)
    kernel, strides, dilations, pads = _geometry(rank, kernel, attributes)
    extra = _per_axis("output_padding", attributes.get("output_padding"), rank, least=0)
    if any(more >= max(step, dilation) for more, step, dilation in zip(extra, strides, dilations)):
        raise ArgumentError(f"output_padding {list(extra)} must be less than strides or dilations")
    # The taps cover `reach` outputs. `whole` is the result's size before any pads are taken off.
    reach = [
        (size - 1) * step + span for size, step, span in zip(sizes, strides, _extents(kernel, dilations))
    ]
    whole = [length + more for length, more in zip(reach, extra)]
    auto_pad = attributes.get("auto_pad", "NOTSET")
    wanted = attributes.get("output_shape")
    if wanted:
        # Some exporters put the batch and channel sizes in front.
        output = _per_axis("output_shape", wanted[2:] if len(wanted) == rank + 2 else wanted, rank, least=1)
        pads = _split([max(length - size, 0) for length, size in zip(whole, output)], auto_pad)
    elif auto_pad.startswith("SAME"):
        output = tuple(size * step for size, step in zip(sizes, strides))
        pads = _automatic(pads, [max(length - size, 0) for length, size in zip(whole, output)], auto_pad)
    else:
        pads = _automatic(pads, [0] * rank, auto_pad) if auto_pad == "VALID" else pads
        output = tuple(length - begin - end for length, begin, end in zip(whole, pads, pads[rank:]))
    if any(size < 1 for size in sizes):
        raise ShapeError("the input's spatial axes must not be empty")
    if any(size < 1 for size in output):
        raise ShapeError(f"pads {list(pads)} leave nothing of an output of {whole}")
    ends = tuple(length - begin - size for length, begin, size in zip(reach, pads, output))
    return Window(kernel, strides, dilations, pads_begin=pads[:rank], pads_end=ends, output=output)


def _extents(kernel: Shape, dilations: Shape) -> Shape:
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations))


def _geometry(rank: int, kernel: Sequence[int], attributes: Mapping[str, Any]) -> tuple[Shape, ...]:
    """The kernel's shape, the strides, the dilations and the pads, checked and with their defaults."""
    if len(kernel) != rank:
        raise ShapeError(f"kernel_shape {list(kernel)} needs one entry for each of the {rank} spatial axes")
    return (
        _per_axis("kernel_shape", kernel, rank, least=1),
        _per_axis("strides", attributes.get("strides"), rank, least=1),
        _per_axis("dilations", attributes.get("dilations"), rank, least=1),
        _per_axis("pads", attributes.get("pads"), 2 * rank, least=0),
    )


def _per_axis(name: str, given: Sequence[int] | None, count: int, *, least: int) -> Shape:
    """A checked list attribute. Each one's default is also its least value."""
    if not given:
        return (least,) * count
    if len(given) != count or any(entry < least for entry in given):
        raise ArgumentError(f"{name} takes {count} entries of {least} or more here, got {list(given)}")
    return tuple(given)


def _split(totals: Sequence[int], auto_pad: str) -> Shape:
    """Pads that add `totals` to the axes. An odd one goes last for SAME_UPPER, and else first."""
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return (*smaller, *larger) if auto_pad == "SAME_UPPER" else (*larger, *smaller)


def _automatic(given: Shape, totals: Sequence[int], auto_pad: str) -> Shape:
    """The pads that `auto_pad` asks for. Any that are `given` as well must be the same."""
    pads = _split(totals, auto_pad)
    if any(given) and given != pads:
        raise ArgumentError(f"pads {list(given)} contradict auto_pad {auto_pad!r}, which gives {list(pads)}")
    return pads
