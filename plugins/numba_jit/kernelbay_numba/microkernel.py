"""The public way for a routine to call the micro-kernel, on which all of this backend's products run."""

from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.simd import Numeric, Ref, Value, call_with


def multiply_panel(
    microkernel: Value,
    *,
    a: Ref,
    a_stride: Numeric,
    b: Ref,
    b_stride: Numeric,
    c: Ref,
    c_stride: Numeric,
    rows: Numeric,
    columns: Numeric,
    depth: Numeric,
    alpha: Numeric = 1.0,
    bias: Ref | None = None,
    addend: Ref | None = None,
) -> None:
    """c[rows, columns] = alpha · a[rows, depth] · b[depth, columns] + bias + addend.

    `microkernel` is the address from `Target.microkernel`, which the kernel passes as a `Word`. `columns` is
    at most `isa.panel_width(dtype)`, and the rows of `b` must be readable up to a whole number of vectors.
    Strides count elements from one row to the next. `bias` is one row. `addend` has the stride of `c`, and
    may be `c` itself.
    """
    arguments = MicrokernelArguments(
        a=a,
        a_stride=a_stride,
        b=b,
        b_stride=b_stride,
        c=c,
        c_stride=c_stride,
        rows=rows,
        columns=columns,
        depth=depth,
        alpha=alpha,
        bias=bias,
        addend=addend,
    )
    call_with(microkernel, arguments)


__all__ = ["multiply_panel"]
