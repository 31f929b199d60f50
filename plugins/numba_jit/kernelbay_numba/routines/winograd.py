"""Winograd convolution. A task takes its tiles from input to output while they are in cache.

In its scratch, V is [point, tile, channel] and M is [point, tile, one panel of filters].
"""

from collections.abc import Sequence
from typing import Any

from kernelbay_numba.arguments import TABLE_SLACK, Panel, Winograd
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.elementwise import ended
from kernelbay_numba.routines.windows import locate
from kernelbay_numba.simd.bridge import call, call_with, caster, emitted_step, step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Variable, loop, spans, when
from kernelbay_numba.simd.memory import Ref, pointer_at, stack
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, across, at_most, ceil_div, constant, fma, select
from kernelbay_numba.winograd import Algorithm, vanishing_at


def _combination(coefficients: Sequence[float], values: Sequence[Value]) -> Value:
    """Starting from a term whose coefficient is 1 saves a multiplication."""
    (factor, total), *rest = sorted(zip(coefficients, values), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else fma(value, factor, total)
    return total


def _to_points(roots: Sequence[float], d: Sequence[Value]) -> list[Value]:
    """Bᵀ d. The rows for ±root share their even and odd halves."""
    results = [_combination(vanishing_at(roots), d[0::2])]
    for root in roots:
        others = vanishing_at([other for other in roots if other != root])
        even, odd = _combination(others, d[2::2]), _combination(others, d[1::2])
        results += [fma(odd, root, even), fma(odd, -root, even)]
    return [*results, _combination(vanishing_at(roots), d[1::2])]


def _from_points(algorithm: Algorithm, m: Sequence[Value]) -> list[Value]:
    """Aᵀ m."""
    pairs = list(zip(m[1::2], m[2::2]))
    halves = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
    results = []
    for power in range(algorithm.outputs):
        ends = [m[0]] * (power == 0) + [m[-1]] * (power == algorithm.outputs - 1)
        coefficients = [*(root**power for root in algorithm.roots), *[1.0] * len(ends)]
        results.append(_combination(coefficients, [*halves[power % 2], *ends]))
    return results


def convolve(
    isa: InstructionSet, dtype: str, width: int, algorithm: Algorithm, activation: str | None
) -> Any:
    lanes, side, outputs = isa.lanes(dtype), algorithm.side, algorithm.outputs
    zero = constant(0, Vector(scalar(dtype), lanes))

    def transform_input(p: Any, pixels: Ref, stride: Value, v: Ref, v_stride: Value) -> None:
        """One tile. `v` has whole vectors."""
        half = stack(dtype, side * side * lanes)
        x: Any
        y: Any
        for span in spans(p.channels, lanes):
            for x in loop(0, side):
                column = [span.load(pointer_at(pixels[(x + y * side) * stride], dtype)) for y in range(side)]
                for y, value in enumerate(_to_points(algorithm.roots, column)):
                    (half + (x + y * side) * lanes).store(value)
            for y in loop(0, side):
                row = [(half + (y * side + x) * lanes).load(lanes) for x in range(side)]
                for x, value in enumerate(_to_points(algorithm.roots, row)):
                    (v + ((y * side + x) * v_stride + span.start)).store(value)

    def transform_output(
        p: Any,
        m: Ref,
        m_stride: Value,
        pixels: Ref,
        stride: Value,
        columns: tuple[Value, Value],
        spoil: Variable,
    ) -> None:
        """One tile of one panel. `spoil` turns to NaN if a sum is not finite."""
        half, (first, last) = stack(dtype, outputs * side * lanes), columns
        x: Any
        y: Any
        for span in spans(last, lanes, first):
            for x in loop(0, side):
                column = [
                    (m + ((x + y * side) * m_stride + span.start - first)).load(lanes) for y in range(side)
                ]
                for y, value in enumerate(_from_points(algorithm, column)):
                    (half + (x + y * side) * lanes).store(value)
            bias = span.load(p.ending.bias)
            for y in loop(0, outputs):
                row = _from_points(
                    algorithm, [(half + (y * side + x) * lanes).load(lanes) for x in range(side)]
                )
                spoil.value = fma(span.inside(sum(row[1:], row[0]), 0), 0, spoil.value)
                for x, value in enumerate(row):
                    pixel = pixels[(y * outputs + x) * stride]
                    with when(pixel != 0):
                        total = Variable(value + bias)
                        with when(p.ending.residual.address != 0):
                            total.value += span.load(
                                pointer_at(pixel - p.y.image + p.ending.residual.address, dtype)
                            )
                        span.store(pointer_at(pixel, dtype), ended(p.ending, activation, total.value))

    def convolve_tiles(p: Any, task: Value, scratch: Ref) -> None:
        panels = ceil_div(p.filters, width)
        parts = ceil_div(panels, p.panels_per_task)
        tile, first = task // parts * p.tiles_per_task, task % parts * p.panels_per_task
        count, row = at_most(p.tiles - tile, p.tiles_per_task), ceil_div(p.channels, lanes) * lanes
        # An odd number of cache lines apart, the points fall in different sets.
        v_stride, m_stride = ((ceil_div(count * size, 16) | 1) * 16 for size in (row, width))
        v = pointer_at(scratch, dtype)
        m = v + side * side * v_stride
        table, stride = pointer_at(m + side * side * m_stride, "int64"), count + TABLE_SLACK

        locate(p.x, tile, count, table, stride)
        for t in loop(0, count):
            transform_input(p, table + t, stride, v + t * row, v_stride)
        locate(p.y, tile, count, table, stride)
        spoil = Variable(zero)
        for number in loop(first, at_most(first + p.panels_per_task, panels)):
            for point in loop(0, side * side):
                for k in loop(0, p.channels, p.depth_per_block):
                    depth = at_most(p.channels - k, p.depth_per_block)
                    u, c = (
                        p.u + ((number * side * side + point) * p.channels + k) * width,
                        m + point * m_stride,
                    )
                    columns = at_most(ceil_div(p.filters - number * width, lanes) * lanes, width)
                    panel = Panel(
                        *(v + (point * v_stride + k), row, u, width, c, width, count, columns, depth),
                        addend=select(k != 0, c, 0),
                        ahead=(u + depth * width).address,
                        ahead_bytes=p.depth_per_block * (width * u.itemsize),
                    )
                    call_with(p.multiply, panel)
            filters = number * width, at_most(number * width + width, p.filters)
            for t in loop(0, count):
                transform_output(p, m + t * width, m_stride, table + t, stride, filters, spoil)
        with when(across(spoil.value, Value.__add__) != 0):
            p.spoiled[0] = 1

    return emitted_step(Winograd, dtype, convolve_tiles, product_step)


def if_spoiled(_isa: InstructionSet) -> Any:
    """A step of one task, `(flag, function, tasks, *arguments)`, that runs another if the flag is set."""
    flag_at = caster("int64")

    @step
    def run(words: Any, _task: int, scratch: Any) -> int:
        for task in range(words[2] if flag_at(words[0])[0] else 0):
            call(words[1], words + 3, task, scratch)
        return 0

    return run
