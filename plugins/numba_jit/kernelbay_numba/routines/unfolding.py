"""Col2Im and MaxUnpool."""

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.unfolding import FoldArguments, Patch, UnpoolArguments
from kernelbay_numba.simd.bridge import NumbaRef, Routine, emitted_step, read_block, reader, step
from kernelbay_numba.simd.flow import items_of_task, loop, spans, when
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.values import Value, filled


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
    read = reader(UnpoolArguments, f"uint{8 * itemsize}")

    @step
    def put_back(words: NumbaRef, _task: int, _scratch: NumbaRef) -> int:
        arguments = read(words)
        for position in range(arguments.count):
            index: int = arguments.indices[position]
            if not 0 <= index < arguments.size:
                return index
            arguments.y[index] = arguments.x[position]
        return 0

    return put_back
