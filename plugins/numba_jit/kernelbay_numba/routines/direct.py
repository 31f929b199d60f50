"""Direct convolution. The micro-kernel reads the image through an indirection buffer, without a copy."""

from kernelbay_numba.routines.epilogue import multiply_with_epilogue
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.panels import address_in, unpack
from kernelbay_numba.routines.windows import IndirectionBuffer, locate
from kernelbay_numba.simd import Ref, Routine, Value, at_most, ceil_div, emitted_step, loop, pointer_at
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.steps.direct import DirectArguments
from kernelbay_numba.storage import Storage
from kernelbay_numba.toolkit import InstructionSet


def convolve(isa: InstructionSet, dtype: str, width: int, storage: Storage) -> Routine:
    """A task's scratch holds one block of unpacked weights, and then the indirection buffer."""

    def convolve_pixels(arguments: DirectArguments, task: Value, scratch: Ref) -> None:
        panels_per_group = ceil_div(arguments.filters, width)
        panels = arguments.groups * panels_per_group
        tasks_across = ceil_div(panels, arguments.panels_per_task)
        first_pixel = task // tasks_across * arguments.pixels_per_task
        first_panel = task % tasks_across * arguments.panels_per_task
        rows = at_most(arguments.pixels - first_pixel, arguments.pixels_per_task)
        all_taps = arguments.grid.tap_count

        unpacked = pointer_at(scratch, dtype)
        block_size = arguments.taps_per_block * arguments.depth_per_block * width
        indirection = IndirectionBuffer.at(pointer_at(unpacked + block_size, "int64"), rows)
        locate(arguments.grid, first_pixel, rows, indirection)

        for panel in loop(first_panel, at_most(first_panel + arguments.panels_per_task, panels)):
            group = panel // panels_per_group
            first_filter = panel % panels_per_group * width
            column = group * arguments.filters + first_filter
            columns = at_most(arguments.filters - first_filter, width)
            corner = first_pixel * arguments.y_stride + column
            # A block is several whole taps or a part of one, so the weights are read in their order.
            for tap in loop(0, all_taps, arguments.taps_per_block):
                for k in loop(0, arguments.depth, arguments.depth_per_block):
                    taps = at_most(all_taps - tap, arguments.taps_per_block)
                    depth = at_most(arguments.depth - k, arguments.depth_per_block)
                    offset = ((panel * all_taps + tap) * arguments.depth + k) * width
                    b = address_in(storage, arguments.b, offset)
                    if storage.is_narrow:
                        unpack(storage, b, taps * depth, unpacked, width, isa.lanes(dtype))
                    product = MicrokernelArguments(
                        a=indirection.row(tap),
                        a_stride=indirection.stride,
                        b=unpacked if storage.is_narrow else b,
                        b_stride=width,
                        c=arguments.y + corner,
                        c_stride=arguments.y_stride,
                        rows=rows,
                        columns=columns,
                        depth=depth,
                        ahead=address_in(storage, arguments.b, offset + taps * depth * width),
                        ahead_bytes=block_size * (storage.bits // 8),
                        taps=taps,
                        a_offset=group * arguments.depth + k,
                    )
                    multiply_with_epilogue(
                        arguments,
                        product,
                        column=column,
                        row=first_pixel,
                        residual_stride=arguments.residual_stride,
                        is_first=(tap == 0) & (k == 0),
                        is_last=(tap + taps == all_taps) & (k + depth == arguments.depth),
                    )

    return emitted_step(DirectArguments, dtype, convolve_pixels, product_step)
