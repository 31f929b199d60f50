"""The matrix product's outer loops. A task is an MC × NC block of C, which it completes KC at a time."""

from kernelbay_numba.routines.epilogue import clamped_or_activated, multiply_with_epilogue
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.panels import address_in, bytes_of, row_times_panels, unpack
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    ceil_div,
    emitted_step,
    is_given,
    loop,
    pointer_at,
    select,
    spans,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import call
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.steps.gemm import GemmArguments
from kernelbay_numba.storage import Storage
from kernelbay_numba.toolkit import InstructionSet


def product(isa: InstructionSet, dtype: str, width: int, storage: Storage) -> Routine:
    """A task's scratch holds one panel of B, if that has to be packed or unpacked before its use."""

    def readable_panel(
        arguments: GemmArguments, source: Value, depth: Value, columns: Value, room: Ref
    ) -> tuple[Ref, Value]:
        """The panel at the address `source` in a form that the micro-kernel reads, and its stride."""
        panel = Variable(pointer_at(source, dtype))
        stride: Variable[Value] = Variable(arguments.b_stride)
        if storage.is_narrow:
            unpack(storage, source, depth, room, width, isa.lanes(dtype))
            panel.value = room
        with when(arguments.pack != 0):
            source_stride = select(
                arguments.b_column_stride == 1, arguments.b_stride, arguments.b_column_stride
            )
            call(arguments.pack, source, source_stride, room, depth, columns)
            panel.value = room
            stride.value = width
        return panel.value, stride.value

    def multiply_block(arguments: GemmArguments, task: Value, scratch: Ref) -> None:
        m, n, kc = arguments.m, arguments.n, arguments.kc
        across = ceil_div(n, arguments.nc)
        down = ceil_div(m, arguments.mc)
        batch = task // across // down
        first_row = task // across % down * arguments.mc
        first_column = task % across * arguments.nc
        rows = at_most(m - first_row, arguments.mc)
        end_column = at_most(first_column + arguments.nc, n)
        a_offset, b_offset = outer_offsets(arguments.table, arguments.batch_axes, batch, operands=2)
        a = arguments.a + (a_offset + first_row * arguments.a_stride)
        b = arguments.b + b_offset
        has_contiguous_rows = arguments.b_column_stride == 1

        def address_of_panel(k: Value, column: Value) -> Value:
            return address_in(storage, b, k * arguments.b_stride + column * arguments.b_column_stride)

        for k in loop(0, arguments.k, kc):
            depth = at_most(arguments.k - k, kc)
            is_last = k + depth == arguments.k
            for column in loop(first_column, end_column, width):
                columns = at_most(end_column - column, width)
                source = address_of_panel(k, column)
                panel, stride = readable_panel(arguments, source, depth, columns, pointer_at(scratch, dtype))

                # The next panel is this task's, or the first of the task that this thread will take next.
                goes_on = column + width < end_column
                next_k = select(goes_on, k, select(is_last, 0, k + kc))
                next_column = select(goes_on, column + width, select(is_last, end_column % n, first_column))
                row = batch * m + first_row
                block = MicrokernelArguments(
                    a=a + k,
                    a_stride=arguments.a_stride,
                    b=panel,
                    b_stride=stride,
                    c=arguments.c + (row * arguments.c_stride + column),
                    c_stride=arguments.c_stride,
                    rows=rows,
                    columns=columns,
                    depth=depth,
                    alpha=arguments.alpha,
                    ahead=address_of_panel(next_k, next_column),
                    ahead_bytes=bytes_of(storage, at_most(arguments.k - next_k, kc) * width),
                    ahead_stride=select(has_contiguous_rows, arguments.b_stride * b.itemsize, 0),
                )
                multiply_with_epilogue(
                    arguments,
                    block,
                    column=column,
                    row=row,
                    residual_stride=arguments.residual_stride,
                    is_first=k == 0,
                    is_last=is_last,
                )

    return emitted_step(GemmArguments, dtype, multiply_block, product_step)


def single_row(isa: InstructionSet, dtype: str, width: int, storage: Storage, panels_at_once: int) -> Routine:
    """Multiplies one row of A, at the speed of memory: several packed panels are read side by side."""
    lanes = isa.lanes(dtype)
    columns_at_once = panels_at_once * width

    def multiply_row(arguments: GemmArguments, task: Value, _scratch: Ref) -> None:
        epilogue = arguments.epilogue
        sums = stack(dtype, columns_at_once)
        first = task * arguments.nc
        end = at_most(first + arguments.nc, arguments.n)
        for column in loop(first, end, columns_at_once):
            # Past the end, the last panel is read again and its sums are dropped.
            last_start = (end - 1) // width * width
            starts = (at_most(column + number * width, last_start) for number in range(panels_at_once))
            panels = [address_in(storage, arguments.b, start * arguments.b_column_stride) for start in starts]
            row_times_panels(
                storage, arguments.a, panels, arguments.k, sums, width=width, lanes=lanes, prefetches=True
            )
            for span in spans(at_most(end - column, columns_at_once), lanes):
                total = Variable(span.load(sums) * arguments.alpha)
                for term in (epilogue.bias, epilogue.residual):
                    with when(is_given(term)):
                        total.value += span.load(term + column)
                span.store(arguments.c + column, clamped_or_activated(epilogue, None, total.value))
        with when(arguments.activate != 0):
            stride, rows = 0, 1
            call(arguments.activate, arguments.c + first, stride, rows, end - first, epilogue.slope)

    return emitted_step(GemmArguments, dtype, multiply_row, product_step)
