"""What the kernels for convolution and pooling share."""

from kernelbay import Call, Spec
from kernelbay.ops import Shape, Window, broadcast_strides, sliding_window
from kernelbay_cuda.launch import Image, View, input_slot
from kernelbay_cuda.steps import pointer


def image_under(window: Window, slot: int, spec: Spec, window_places: Shape) -> Image:
    """Return a tensor as an image, over which the window slides to so many places along each axis."""
    return Image(
        data=pointer(slot, spec),
        batch_stride=spec.strides[0],
        channel_stride=spec.strides[1],
        strides=spec.strides[2:],
        sizes=spec.shape[2:],
        output_sizes=window_places,
        window_strides=window.strides,
        dilations=window.dilations,
        pads_begin=window.pads_begin,
        pads_end=window.pads_end,
    )


def input_image(call: Call, window_shape: Shape) -> Image:
    """Return the call's first input, with the window that its attributes describe."""
    x = call.input(0)
    window = sliding_window(x.shape[2:], window_shape, call.attributes)
    return image_under(window, input_slot(0), x, window.output)


def grouped_view(slot: int, spec: Spec, shape: Shape, *, channel_axis: int, groups: int) -> View:
    """Broadcast a tensor to `shape`, and view it as a matrix for each group, with a row for each channel."""
    sizes, strides = list(shape), list(broadcast_strides(spec, shape))
    channels_per_group = sizes[channel_axis] // groups
    # The channel axis becomes two: the groups, and then the channels of one group.
    sizes[channel_axis] = channels_per_group
    sizes.insert(channel_axis, groups)
    strides.insert(channel_axis, channels_per_group * strides[channel_axis])
    data = pointer(slot, spec)
    return View.of(data, tuple(sizes), tuple(strides), batch=[channel_axis], rows=[channel_axis + 1])
