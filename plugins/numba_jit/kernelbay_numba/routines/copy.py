"""Copies between strided tensors, and table look-ups. Only the size of an element matters."""

from typing import Any

from kernelbay_numba.arguments import Lookup
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import Plane, walk
from kernelbay_numba.simd.bridge import caster, inline, reader, step
from kernelbay_numba.simd.flow import loop, spans, when
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value, at_most, transposed


def _copy_row(source: Ref, target: Ref, count: Value, lanes: int) -> None:
    for span in spans(count, lanes):
        span.store(target, span.load(source))


def rows(isa: InstructionSet, itemsize: int) -> Any:
    """Both tensors are contiguous along the columns."""

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        source, target = planes
        for row in loop(0, height):
            _copy_row(source.row(row), target.row(row), width, isa.vector_bytes // itemsize)

    return walk([f"uint{8 * itemsize}"] * 2, visit)


def fill(isa: InstructionSet, itemsize: int) -> Any:
    """The source is the same all along the columns, where the target is contiguous."""

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        source, target = planes
        for row in loop(0, height):
            vector = source.row(row)[0].splat(isa.vector_bytes // itemsize)
            for span in spans(width, vector.lanes):
                span.store(target.row(row), vector)

    return walk([f"uint{8 * itemsize}"] * 2, visit)


def _copy_each(source: Plane, target: Plane, rows: tuple[Any, Any], columns: tuple[Any, Any]) -> None:
    for row in loop(*rows):
        for column in loop(*columns):
            target.at(row, column)[0] = source.at(row, column)[0]


def elements(_isa: InstructionSet, itemsize: int) -> Any:
    """Any strides."""

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        _copy_each(planes[0], planes[1], (0, height), (0, width))

    return walk([f"uint{8 * itemsize}"] * 2, visit)


def tiles(isa: InstructionSet, itemsize: int) -> Any:
    """The source is contiguous along the rows and the target along the columns."""
    side = min(isa.vector_bytes // itemsize, 16)
    block = 64  # so that the lines and pages of both tensors are used up while they are at hand

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        source, target = planes
        whole_rows, whole_columns = height - height % side, width - width % side
        for first in loop(0, whole_columns, block):
            for row in loop(0, whole_rows, side):
                for column in loop(first, at_most(first + block, whole_columns), side):
                    square = [source.at(row, column + lane).load(side) for lane in range(side)]
                    for lane, vector in enumerate(transposed(square)):
                        target.at(row + lane, column).store(vector)
        _copy_each(source, target, (0, whole_rows), (whole_columns, width))
        _copy_each(source, target, (whole_rows, height), (0, width))

    return walk([f"uint{8 * itemsize}"] * 2, visit)


def lookup(isa: InstructionSet, index_dtype: str, unit: int) -> Any:
    """Runs are whole numbers of `unit` bytes. The status is an index out of range, which 0 never is."""
    read, indices_at = reader(Lookup, "uint8"), caster(index_dtype)

    @inline
    def copy_run(source: Ref, target: Ref, size: Value) -> None:
        source, target = pointer_at(source, f"uint{8 * unit}"), pointer_at(target, f"uint{8 * unit}")
        with when(size == unit):
            target[0] = source[0]
        with when(size > unit):
            _copy_row(source, target, size // unit, isa.vector_bytes // unit)

    @step
    def look_up(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        indices, first = indices_at(p.indices), task * p.per_task
        outer, position = first // p.picks, first % p.picks
        for item in range(first, min(first + p.per_task, p.outer * p.picks)):
            index: int = indices[position]
            if not -p.size <= index < p.size:
                return index
            copy_run(
                p.x + (outer * p.size + (index + p.size if index < 0 else index)) * p.run,
                p.y + item * p.run,
                p.run,
            )
            position += 1
            if position == p.picks:
                outer, position = outer + 1, 0
        return 0

    return look_up
