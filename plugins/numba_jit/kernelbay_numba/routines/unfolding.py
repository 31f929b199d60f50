"""Col2Im and MaxUnpool."""

from kernelbay_numba.kernels.unfolding import FoldArguments, Patch, UnpoolArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    filled,
    items_of_task,
    loop,
    section,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.bridge import read_block
from kernelbay_numba.toolkit import InstructionSet


def fold(isa: InstructionSet) -> Routine:
    lanes = isa.lanes("float32")

    def add_row(source: Ref, destination: Ref, count: Value, spacing: Value) -> None:
        with when(spacing == 1):
            for span in spans(count, lanes):
                span.store(destination, span.load(destination) + span.load(source))
        with when(spacing > 1):
            for column in loop(0, count):
                destination[column * spacing] += source[column]

    def fold_planes(arguments: FoldArguments, task: Value, _scratch: Ref) -> None:
        for plane in items_of_task(task, arguments.planes_per_task, arguments.planes):
            blocks = arguments.blocks + plane * arguments.source_plane
            image = arguments.image + plane * arguments.image_plane
            for span in spans(arguments.image_plane, lanes):
                span.store(image, filled(0, "float32", lanes))
            for tap in loop(0, arguments.taps):
                patch = read_block(Patch, "int64", arguments.patches + tap * len(Patch._fields))
                for row in loop(0, patch.rows):
                    source = blocks + (patch.source + row * arguments.blocks_per_row)
                    destination = image + (patch.destination + row * arguments.row_step)
                    add_row(source, destination, patch.columns, arguments.column_step)

    return emitted_step(FoldArguments, "float32", fold_planes)


def unpool(_isa: InstructionSet, itemsize: int) -> Routine:
    """The status is an index that is out of range, which 0 never is."""

    def put_back(arguments: UnpoolArguments, _task: Value, _scratch: Ref) -> Value:
        status = Variable(0)
        with section() as leave_if:
            for position in loop(0, arguments.count):
                index = arguments.indices[position]
                is_outside = (index < 0) | (index >= arguments.size)
                status.value = select(is_outside, index, 0)
                leave_if(is_outside)
                arguments.y[index] = arguments.x[position]
        return status.value

    return emitted_step(UnpoolArguments, f"uint{8 * itemsize}", put_back)
