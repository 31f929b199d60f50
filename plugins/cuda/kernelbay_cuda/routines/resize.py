"""The routines for one pass of Resize, along one axis, with a thread to each element of the dense y.

x is viewed with that axis as its rows, and y is [batch, outputs, columns].
"""

from kernelbay_cuda.launch import Function, View
from kernelbay_cuda.routines.language import Elements, cuda, divide, float32, offset


def picking() -> Function:
    """Make the routine that copies the nearest element, bit for bit."""

    def pick(x: View, y: Elements, indices: Elements, count: int, outputs: int, columns: int) -> None:
        index = cuda.grid(1)
        while index < count:
            rest, column = divide(index, columns)
            batch, output = divide(rest, outputs)
            start = offset(x.batch, batch) + offset(x.columns, column)
            y[index] = x.data[start + indices[output] * x.rows.outer_stride]
            index += cuda.gridsize(1)

    return pick


def blending() -> Function:
    """Make the routine that sums weighted neighbours. The indices and the weights are [outputs, taps]."""

    def blend(
        x: View,
        y: Elements,
        indices: Elements,
        weights: Elements,
        count: int,
        outputs: int,
        columns: int,
        taps: int,
    ) -> None:
        index = cuda.grid(1)
        while index < count:
            rest, column = divide(index, columns)
            batch, output = divide(rest, outputs)
            start = offset(x.batch, batch) + offset(x.columns, column)
            total = float32(-0.0)  # Adding this changes nothing, not even a zero's sign.
            for tap in range(output * taps, (output + 1) * taps):
                total += weights[tap] * float32(x.data[start + indices[tap] * x.rows.outer_stride])
            y[index] = total
            index += cuda.gridsize(1)

    return blend
