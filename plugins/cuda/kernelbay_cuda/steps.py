"""The building blocks of launches: views, grids, and the steps of elementwise work and of copies.

They are apart from `kernels` because the device needs them too, to copy a strided tensor.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernelbay import Spec
from kernelbay.ops import Shape, broadcast_strides, ceil_div, dtype_name
from kernelbay_cuda.launch import OUTPUT, Flat, Grid, Pointer, Program, Routine, Step, View, input_slot

UNSIGNED_OF_SIZE = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}
"""A copy does not look at its elements, so it moves each as the unsigned integer of the same size."""

_WARP = 32
_ELEMENTS_PER_THREAD = 4
"""So many elements an elementwise routine's thread loads at once."""


class GridLimits(NamedTuple):
    """How large a machine's grids are."""

    threads: int
    """The number of threads in a block."""
    most_blocks: int

    def looping_grid(self, count: int) -> Grid:
        """Return a grid for a routine whose threads loop until `count` pieces of work are done."""
        return Grid(blocks=min(ceil_div(count, self.threads), self.most_blocks), threads=self.threads)


def pointer(slot: int, spec: Spec) -> Pointer:
    """Return a pointer to the first element of an input or output. Booleans are read as bytes."""
    name = dtype_name(spec.dtype)
    return Pointer(slot, "uint8" if name == "bool" else name)


def bits_pointer(slot: int, spec: Spec, offset: int = 0) -> Pointer:
    """Return a pointer for a routine that only moves the elements."""
    return Pointer(slot, UNSIGNED_OF_SIZE[spec.dtype.itemsize], offset)


def flat(slot: int, spec: Spec, shape: Shape) -> Flat:
    """Return an input or output as one run of elements, broadcast to `shape`."""
    return Flat.of(pointer(slot, spec), shape, broadcast_strides(spec, shape))


def view(
    slot: int, spec: Spec, shape: Shape | None = None, *, batch: Sequence[int] = (), rows: Sequence[int] = ()
) -> View:
    """Return a view of an input or output, broadcast to `shape` if one is given."""
    if shape is None:
        shape = spec.shape
    return View.of(pointer(slot, spec), shape, broadcast_strides(spec, shape), batch=batch, rows=rows)


def elementwise_step(
    limits: GridLimits,
    program: Program,
    *,
    inputs: Sequence[Flat],
    input_dtypes: Sequence[str],
    output: Flat,
    output_dtype: str,
) -> Step:
    """Return the step that runs `program` on each element."""
    routine = Routine(
        "elementwise.chain", program=program, input_dtypes=tuple(input_dtypes), output_dtype=output_dtype
    )
    count = output.axes.length
    grid = limits.looping_grid(ceil_div(count, _ELEMENTS_PER_THREAD))
    return Step(routine, grid, inputs=tuple(inputs), y=output, count=count)


def copy_step(
    limits: GridLimits,
    source: Spec,
    target: Spec,
    *,
    source_position: int = 0,
    source_offset: int = 0,
    target_slot: int = OUTPUT,
    target_offset: int = 0,
) -> Step:
    """Return the step that copies a part of one tensor to a part of the same shape in another.

    The source is an input. Each part is given by its spec, and by the offset of its first element.
    """
    shape = source.shape
    source_data = bits_pointer(input_slot(source_position), source, source_offset)
    target_data = bits_pointer(target_slot, target, target_offset)
    dtype = source_data.dtype

    side = min(_WARP, limits.threads)
    row_axis = _long_contiguous_axis(source, side)
    column_axis = _long_contiguous_axis(target, side)
    if row_axis is None or column_axis is None or row_axis == column_axis:
        return elementwise_step(
            limits,
            program=(),
            inputs=[Flat.of(source_data, shape, source.strides)],
            input_dtypes=[dtype],
            output=Flat.of(target_data, shape, target.strides),
            output_dtype=dtype,
        )

    # The two are contiguous along different axes, so a plain copy would scatter its reads or its writes.
    batch = [axis for axis in range(len(shape)) if axis not in (row_axis, column_axis)]
    matrices = prod(shape[axis] for axis in batch)
    rows, columns = shape[row_axis], shape[column_axis]
    return Step(
        Routine("movement.transposition", dtype=dtype, side=side, threads=limits.threads),
        Grid(blocks=matrices * ceil_div(rows, side) * ceil_div(columns, side), threads=limits.threads),
        x=View.of(source_data, shape, source.strides, batch=batch, rows=[row_axis]),
        y=View.of(target_data, shape, target.strides, batch=batch, rows=[row_axis]),
        rows=rows,
        columns=columns,
    )


def _long_contiguous_axis(spec: Spec, side: int) -> int | None:
    """Return the first axis that is contiguous and fills more than half the side of a tile, if any."""
    for axis, (size, stride) in enumerate(zip(spec.shape, spec.strides)):
        if stride == 1 and 2 * size > side:
            return axis
    return None
