"""The values to try for an attribute. Some may be illegal: the definition refuses those."""

from collections.abc import Sequence
from math import isfinite
from random import Random
from typing import Any

from kernelbay.ops.definition import REQUIRED, Attribute, Case
from kernelbay.ops.op import frozen
from kernelbay.tensors import EVERY, dtype_name
from kernelbay.testing.resizing import LONGEST_LIST, names_axes

_LISTS_PER_LENGTH = 4


def values_to_try(name: str, attribute: Attribute, cases: Sequence[Case], random: Random) -> list[Any]:
    """The attribute's `choices` or `examples`; with neither, values like those that its cases have.

    Each is a plain Python value, which a failure can print.
    """
    if attribute.choices:
        return list(attribute.choices)
    if attribute.kind == "dtype":
        return [dtype_name(attribute.check(name, value)) for value in attribute.examples] or list(EVERY)
    if attribute.kind in ("tensor", "any"):
        return list(attribute.examples)
    given = [attribute.default, *(case.attributes.get(name) for case in cases)]
    listed = [attribute.check(name, value) for value in given if value is not None and value is not REQUIRED]
    listed = [value for value in listed if not isinstance(value, tuple) or len(value) <= LONGEST_LIST]
    if attribute.examples:
        derived = [attribute.check(name, value) for value in attribute.examples]
    elif attribute.kind == "int":
        derived = _integers_like(listed, names_axes(name))
    elif attribute.kind == "float":
        derived = _floats_like(listed)
    elif attribute.kind == "ints":
        derived = _lists_like(listed, random)
    else:
        derived = []
    return list({frozen(value): value for value in listed + derived}.values())


def _integers_like(listed: list[int], is_axis: bool) -> list[int]:
    """Small numbers, and some beyond the largest listed. A number may be negative only where one is."""
    if is_axis:
        return list(range(-4, 5))
    least, most = min([1, *listed]), max([1, *listed])
    return [*range(max(least, -4), 5), 2 * most, 4 * most]


def _floats_like(listed: list[float]) -> list[float]:
    """Neither zero nor the other sign is guessed, since results can be meaningless there, as for epsilon."""
    finite = [value for value in listed if isfinite(value)] or [1.0]
    return [min(finite) / 2, max(finite) * 2]


def _lists_like(listed: list[tuple[int, ...]], random: Random) -> list[tuple[int, ...]]:
    """For each length that is listed: other orders, one entry throughout, and other mixtures of entries."""
    entries = sorted({entry for value in listed for entry in value})
    derived: list[tuple[int, ...]] = []
    for length in sorted({len(value) for value in listed if value}):
        model = random.choice([value for value in listed if len(value) == length])
        derived.append((entries[0],) * length)
        derived.append((entries[len(entries) // 2],) * length)
        for _ in range(_LISTS_PER_LENGTH // 2):
            derived.append(tuple(random.sample(model, length)))
            derived.append(tuple(random.choices(entries, k=length)))
    return derived
