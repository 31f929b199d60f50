"""The scenarios made of a definition's listed cases: in other layouts, with other values, and stretched."""

from collections.abc import Iterator
from itertools import cycle

from kernelbay.ops.call import Call
from kernelbay.ops.definition import Random
from kernelbay.testing.samples import Samples, data_positions, weight_positions
from kernelbay.testing.scenario import STRIDED_LAYOUTS, Layout, Scenario

LARGEST = 2**18
"""The elements in a stretched tensor: enough for a kernel to split its work among threads."""
_LARGE_CASES = 4

# Each lists the sizes to try for an axis, the first that fits being taken.
RAGGED = (67, 35, 19)  # past a vector or a tile, with a remainder
ROUND = (64, 32, 16)  # with none, which is all that some kernels accept
SQUARE = (389, 131, 37)  # past a cache block
LONG = (70_001, 4_099, 1_031)


def listed_scenarios(samples: Samples, largest: int) -> Iterator[Scenario]:
    """The plainest come first, so that the first failure is the easiest to read."""
    cases = [case for case in range(len(samples.cases)) if samples.fits(Scenario(case), largest)]
    for case in cases:
        yield Scenario(case)

    filled = [case for case in cases if is_filled(samples.call(case, {}))]
    if not filled:
        return
    layouts = cycle(STRIDED_LAYOUTS)
    for case in filled:
        yield from _small_scenarios(samples, case, largest // 16, layouts)

    # The cycle may have given a layout only to cases with too few axes for it to matter.
    with_most_axes = max(reversed(filled), key=lambda case: _long_axes(samples.call(case, {})))
    for layout in STRIDED_LAYOUTS:
        yield Scenario(with_most_axes, layout=layout)

    # The cases with the most distinct sizes say the most when stretched.
    richest = sorted(filled, key=lambda case: -len(_stretchable_sizes(samples, case)))
    for turn, case in enumerate(richest[:: len(richest) // _LARGE_CASES + 1]):
        yield from _large_scenarios(samples, case, largest, layouts, turn)


def _small_scenarios(
    samples: Samples, case: int, limit: int, layouts: Iterator[Layout]
) -> Iterator[Scenario]:
    """What every case is put through."""
    has_floats = bool(samples.sample(Scenario(case)).special_positions)
    yield Scenario(case, layout=next(layouts))
    yield Scenario(case, layout=next(layouts))
    if has_floats:
        yield Scenario(case, values="nan")
        yield Scenario(case, values="infinite")
        yield Scenario(case, values="large")
    call = samples.call(case, {})
    if weights := weight_positions(call):
        yield Scenario(case, constants=weights)
        yield Scenario(case, constants=data_positions(call)[:1])
    ragged = stretched(samples, case, RAGGED, limit)
    yield Scenario(case, ragged, use="in slices")
    if ragged:
        yield Scenario(case, ragged)
    if whole := stretched(samples, case, ROUND, limit):
        yield Scenario(case, whole)
    if ragged:
        yield Scenario(case, ragged, layout=next(layouts))
        if has_floats:
            yield Scenario(case, ragged, values="nan")


def _large_scenarios(
    samples: Samples, case: int, largest: int, layouts: Iterator[Layout], turn: int
) -> Iterator[Scenario]:
    """What only a few cases are put through, since it takes long. `turn` counts those cases."""
    weights = weight_positions(samples.call(case, {}))
    for constants in [weights, ()] if weights else [()]:
        if sizes := stretched(samples, case, RAGGED, largest // 16, constants=constants):
            yield Scenario(case, sizes, constants=constants, use="reshaped")
    square = stretched(samples, case, SQUARE, largest)
    if square:
        yield Scenario(case, square, constants=weights)
        yield Scenario(case, square, layout=next(layouts))
    if long := stretched(samples, case, LONG, largest, first=turn):
        yield Scenario(case, long)
    yield Scenario(case, square, use="in place")
    yield Scenario(case, square, constants=weights, use="in slices")
    yield Scenario(case, square if turn == 0 else {}, use="concurrently")


def is_filled(call: Call) -> bool:
    """Whether no input is empty."""
    return all(spec.size for spec in call.inputs if spec)


def _long_axes(call: Call) -> int:
    return sum(size > 1 for spec in call.inputs if spec for size in spec.shape)


def stretched(
    samples: Samples,
    case: int,
    targets: tuple[int, ...],
    limit: int,
    *,
    first: int = 0,
    constants: tuple[int, ...] = (),
) -> dict[int, int]:
    """New sizes for a case, by the old ones. Axes of equal size grow together, as far as the call is valid.

    The sizes take turns, from the one numbered `first`. Those of the inputs in `constants` stay.
    """
    sizes = _stretchable_sizes(samples, case, constants)
    first %= len(sizes) or 1
    grown: dict[int, int] = {}
    for size in sizes[first:] + sizes[:first]:
        for target in targets:
            # Odd sizes are kept apart, or a kernel could mix up two axes unnoticed.
            new = target + 2 * len(grown) if target % 2 else target
            if new > size and samples.fits(Scenario(case, grown | {size: new}), limit):
                grown[size] = new
                break
    return grown


def _stretchable_sizes(samples: Samples, case: int, constants: tuple[int, ...] = ()) -> list[int]:
    """The distinct sizes of the case's random inputs, largest first."""
    inputs = samples.cases[case].inputs
    shapes = {position: given.shape for position, given in enumerate(inputs) if isinstance(given, Random)}
    fixed = {size for position in constants for size in shapes.get(position, ())}
    sizes = sorted({size for shape in shapes.values() for size in shape if size > 1} - fixed, reverse=True)
    return [size for size in sizes if size > 3] or sizes  # the smallest are windows and batches
