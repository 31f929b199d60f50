"""AffineGrid."""

from kernelbay_numba.kernels.affine_grid import GridArguments
from kernelbay_numba.simd import Ref, Routine, Value, emitted_step, fma, items_of_task, select, spans
from kernelbay_numba.toolkit import InstructionSet


def _by_component(components: Value, choices: list[Value]) -> Value:
    """A vector that has in each lane the scalar of that lane's component."""
    chosen = choices[0]
    for component in range(1, len(choices)):
        chosen = select(components == component, choices[component], chosen)
    return chosen


def grid(isa: InstructionSet, rank: int) -> Routine:
    def write_rows(arguments: GridArguments, task: Value, _scratch: Ref) -> None:
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            theta = arguments.theta + row // arguments.rows_per_image * (rank * (rank + 1))
            coordinates = arguments.across_rows + row % arguments.rows_per_image * (rank - 1)
            slopes, intercepts = [], []
            for component in range(rank):
                factors = theta + component * (rank + 1)
                intercept = factors[rank]
                for axis in range(1, rank):
                    intercept = fma(factors[axis], coordinates[axis - 1], intercept)
                slopes.append(factors[0])
                intercepts.append(intercept)
            for span in spans(arguments.row_length, isa.lanes("float32")):
                components = span.load(arguments.components)
                points = fma(
                    span.load(arguments.along_row),
                    _by_component(components, slopes),
                    _by_component(components, intercepts),
                )
                span.store(arguments.grid + row * arguments.row_length, points)

    return emitted_step(GridArguments, "float32", write_rows)
