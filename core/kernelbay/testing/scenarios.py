"""From a definition's few cases to the many ways in which a kernel is tried."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Literal, NamedTuple, get_args

from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Random
from kernelbay.testing.samples import Layout, Samples, Values

LARGEST = 2**18
"""The elements in a stretched tensor: enough for a kernel to split its work among threads."""
_WORK_PER_ELEMENT = 512
_LARGE_CASES = 4

# Each lists the sizes to try for an axis, the first that fits being taken.
_RAGGED = (67, 35, 19)  # past a vector or a tile, with a remainder
_ROUND = (64, 32, 16)  # with none, which is all that some kernels accept
_SQUARE = (389, 131, 37)  # past a cache block
_LONG = (70_001, 4_099, 1_031)


class Scenario(NamedTuple):
    """One way to try a kernel. Its data follows from these fields alone."""

    case: int
    """The position among the definition's cases."""
    sizes: Mapping[int, int] = {}
    """Axes of the case's random inputs that have these sizes are stretched."""
    layout: Layout = "dense"
    values: Values = "plain"
    constants: tuple[int, ...] = ()
    use: Literal["once", "reshaped", "concurrently", "in place"] = "once"

    def __repr__(self) -> str:
        changed = {name: value for name, value in self._asdict().items() if name != "case"}
        fields = [
            f"{name}={value!r}" for name, value in changed.items() if value != self._field_defaults[name]
        ]
        return f"Scenario({', '.join([str(self.case), *fields])})"


def scenarios(samples: Samples, largest: int) -> Iterator[Scenario]:
    """The plainest first, so that the first failure is the easiest to read."""
    stretch = _Stretcher(samples)
    cases = [case for case in range(len(samples.cases)) if stretch.fits(case, {}, largest)]
    yield from (Scenario(case) for case in cases)
    filled = [case for case in cases if all(spec.size for spec in samples.call(case, {}).inputs if spec)]
    layouts = cycle(get_args(Layout)[1:])
    for case in filled:
        yield from (Scenario(case, layout=next(layouts)), Scenario(case, layout=next(layouts)))
        if samples.has_floats(case):
            yield from (Scenario(case, values=values) for values in get_args(Values)[1:])
        yield from (
            Scenario(case, constants=constants) for constants in constant_choices(samples.call(case, {}))
        )
        for targets in (_RAGGED, _ROUND):
            if sizes := stretch(case, targets, largest // 16):
                yield Scenario(case, sizes)
        if sizes := stretch(case, _RAGGED, largest // 16):
            yield Scenario(case, sizes, next(layouts))
            yield from [Scenario(case, sizes, values="nan")] * samples.has_floats(case)
    # The cycle may have given a layout only to cases with too few axes for it to matter.
    for case in sorted(filled, key=lambda case: _long_axes(samples.call(case, {})))[-1:]:
        yield from (Scenario(case, layout=layout) for layout in get_args(Layout)[1:])
    # The cases with the most distinct sizes say the most when stretched.
    richest = sorted(filled, key=lambda case: -len(stretch.sizes_of(case)))
    for turn, case in enumerate(richest[:: len(richest) // _LARGE_CASES + 1]):
        choices = [*constant_choices(samples.call(case, {}))[:1], ()]
        for constants in choices:
            sizes = stretch(case, _RAGGED, largest // 16, constants=constants)
            yield from [Scenario(case, sizes, constants=constants, use="reshaped")] * bool(sizes)
        square, long = stretch(case, _SQUARE, largest), stretch(case, _LONG, largest, turn)
        if square:
            yield Scenario(case, square, constants=choices[0])
            yield Scenario(case, square, next(layouts))
        yield from [Scenario(case, long)] * bool(long)
        yield Scenario(case, square, use="in place")
        yield Scenario(case, square if turn == 0 else {}, use="concurrently")


def _long_axes(call: Call) -> int:
    return sum(size > 1 for spec in call.inputs if spec for size in spec.shape)


def constant_choices(call: Call) -> list[tuple[int, ...]]:
    """As in a model: every input but the first is a weight, or only the first is."""
    positions = [
        position
        for position, spec in enumerate(call.inputs)
        if spec and call.definition.input_at(position).role != "static"
    ]
    return [tuple(positions[1:]), tuple(positions[:1])] if len(positions) > 1 else []


class _Stretcher:
    """Grows a case. Axes of equal size grow together, and the definition says which results are valid."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def sizes_of(self, case: int, constants: tuple[int, ...] = ()) -> list[int]:
        inputs = self._samples.cases[case].inputs
        shapes = {p: given.shape for p, given in enumerate(inputs) if isinstance(given, Random)}
        fixed = {size for position in constants for size in shapes.get(position, ())}
        sizes = sorted(
            {size for shape in shapes.values() for size in shape if size > 1} - fixed, reverse=True
        )
        return [size for size in sizes if size > 3] or sizes  # the smallest are windows and batches

    def __call__(
        self, case: int, targets: tuple[int, ...], limit: int, turn: int = 0, constants: tuple[int, ...] = ()
    ) -> dict[int, int]:
        sizes = self.sizes_of(case, constants)
        turn %= len(sizes) or 1
        grown: dict[int, int] = {}
        for size in sizes[turn:] + sizes[:turn]:
            # Odd sizes are kept apart, or a kernel could mix up two axes unnoticed.
            options = (target + 2 * len(grown) * (target % 2) for target in targets)
            fitting = (new for new in options if new > size and self.fits(case, grown | {size: new}, limit))
            if new := next(fitting, None):
                grown[size] = new
        return grown

    def fits(self, case: int, sizes: Mapping[int, int], limit: int) -> bool:
        try:
            call = self._samples.call(case, sizes)
        except KernelbayError:
            return False
        sizes_fit = all(spec.size <= limit for spec in call.inputs + call.outputs if spec)
        return call.dtype == self._samples.dtype and sizes_fit and call.work <= limit * _WORK_PER_ELEMENT
