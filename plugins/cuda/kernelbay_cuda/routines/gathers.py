"""The routines that follow indices. They move elements unchanged, as unsigned integers of their size."""

from kernelbay_cuda.launch import STATUS_WORDS, Flat, Function
from kernelbay_cuda.routines.language import Elements, cuda, inline, offset


@inline
def _is_inside(index: int, size: int, status: Elements, check: int) -> bool:
    """Return whether an index lies within an axis of this size, and report it if it does not."""
    inside = -size <= index < size
    if not inside:
        status[check * STATUS_WORDS] = 1
        status[check * STATUS_WORDS + 1] = index
    return inside


def gathering() -> Function:
    """Make the routine for Gather, GatherElements and GatherND.

    x and the indices are both walked in the shape of the dense y. Each element has `coordinates` indices,
    which move on from its place in x. The table has the size and the stride of each one's axis.
    """

    def gather(
        x: Flat,
        indices: Flat,
        y: Elements,
        table: Elements,
        status: Elements,
        count: int,
        coordinates: int,
        coordinate_stride: int,
    ) -> None:
        target = cuda.grid(1)
        while target < count:
            source = offset(x.axes, target)
            first_index = offset(indices.axes, target)
            is_valid = True
            for coordinate in range(coordinates):
                index = indices.data[first_index + coordinate * coordinate_stride]
                size, stride = table[2 * coordinate], table[2 * coordinate + 1]
                if _is_inside(index, size, status, coordinate):
                    source += (index + size if index < 0 else index) * stride
                else:
                    is_valid = False
            if is_valid:
                y[target] = x.data[source]
            target += cuda.gridsize(1)

    return gather


def checking() -> Function:
    """Make the routine that only checks the indices, for a result that is empty."""

    def check(
        indices: Flat, table: Elements, status: Elements, count: int, coordinates: int, coordinate_stride: int
    ) -> None:
        position = cuda.grid(1)
        while position < count:
            first_index = offset(indices.axes, position)
            for coordinate in range(coordinates):
                index = indices.data[first_index + coordinate * coordinate_stride]
                _is_inside(index, table[2 * coordinate], status, coordinate)
            position += cuda.gridsize(1)

    return check
