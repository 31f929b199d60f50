"""The steps of elementwise work and of copies, which the device needs as well as the kernels."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from kernelbay import Spec
from kernelbay.ops import Shape, broadcast_strides, dtype_name
from kernelbay_cuda.launch import OUTPUT, Pointer, Step, View

if TYPE_CHECKING:
    from kernelbay_cuda.device import CudaDevice

BITS = {size: f"uint{8 * size}" for size in (1, 2, 4, 8)}
"""The type in which an element of each size is moved."""


def pointer(tensor: int, spec: Spec) -> Pointer:
    name = dtype_name(spec.dtype)
    return Pointer(tensor, "uint8" if name == "bool" else name)


def view(tensor: int, spec: Spec, shape: Shape | None = None, **groups: Sequence[int]) -> View:
    """An input or the output, broadcast to `shape`."""
    shape = spec.shape if shape is None else shape
    return View.of(pointer(tensor, spec), shape, broadcast_strides(spec, shape), **groups)


def looping(device: "CudaDevice", routine: Any, count: int, *arguments: Any) -> Step:
    """A routine whose threads share `count` pieces of work."""
    return Step(routine, min(-(-count // device.threads), device.most_blocks), device.threads, arguments)


def chain_step(
    device: "CudaDevice", program: Any, inputs: Sequence[View], y: View, dtypes: Sequence[str]
) -> Step:
    """`dtypes` has an entry for each input, and then one for y."""
    from kernelbay_cuda.routines.elementwise import EACH, chain

    routine, count = chain(program, tuple(dtypes[:-1]), dtypes[-1]), prod(y.columns.sizes)
    return looping(device, routine, -(-count // EACH), tuple(inputs), y, count)


def copy_step(
    device: "CudaDevice", source: Spec, target: Spec, tensors: Shape = (0, OUTPUT), offsets: Shape = (0, 0)
) -> Step:
    """From a window on one tensor to a window of the same shape on another."""
    from kernelbay_cuda.routines.movement import transposition

    bits, shape, side = BITS[source.dtype.itemsize], source.shape, min(32, device.threads)

    def views(**groups: Sequence[int]) -> tuple[View, View]:
        return (
            View.of(Pointer(tensors[0], bits, offsets[0]), shape, source.strides, **groups),
            View.of(Pointer(tensors[1], bits, offsets[1]), shape, target.strides, **groups),
        )

    long = [axis for axis, size in enumerate(shape) if 2 * size > side]
    rows, columns = ([axis for axis in long if spec.strides[axis] == 1][:1] for spec in (source, target))
    if not rows or not columns or rows == columns:
        x, y = views()
        return chain_step(device, (), [x], y, [bits, bits])
    batch = [axis for axis in range(len(shape)) if axis not in rows + columns]
    height, width = shape[rows[0]], shape[columns[0]]
    blocks = prod(shape[axis] for axis in batch) * -(-height // side) * -(-width // side)
    routine = transposition(bits, side, device.threads)
    return Step(routine, blocks, device.threads, (*views(batch=batch, rows=rows), height, width))
