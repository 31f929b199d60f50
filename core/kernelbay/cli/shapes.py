"""The values of `--shape`: an input's shape or a label's size, either of which may have ranges."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import TypeAlias

from kernelbay.errors import ArgumentError
from kernelbay.tensors import Shape

Shapes: TypeAlias = dict[str, int | Shape]
"""A shape for each input that is named, and a size for each label."""

MAX_COMBINATIONS = 4096
_SIZE_OR_RANGE = r"(\d{1,18})(?:\.\.(\d{1,18}))?"  # 128, or 1..512
_SHAPE = rf"\[?({_SIZE_OR_RANGE}([x×,]{_SIZE_OR_RANGE})*)?\]?"  # 1x128, [8], or [] for a scalar


def combinations(texts: Sequence[str]) -> list[Shapes]:
    """Every combination of the values. A name has several if it is given again, or with a range."""
    values_by_name: dict[str, list[int | Shape]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not sizes or not re.fullmatch(_SHAPE, sizes):
            raise ArgumentError(f"--shape takes INPUT=1x128 or LABEL=128, got {text!r}")
        axes = [_bucket_ends(int(low), int(high or low)) for low, high in re.findall(_SIZE_OR_RANGE, sizes)]
        _check_count(prod(map(len, axes)))
        values = values_by_name.setdefault(name, [])
        if len(axes) == 1 and "[" not in sizes:  # A bare number is a label's size.
            values.extend(axes[0])
        else:
            values.extend(product(*axes))
    _check_count(prod(map(len, values_by_name.values())))
    return [dict(zip(values_by_name, chosen)) for chosen in product(*values_by_name.values())]


def one_of_each(texts: Sequence[str]) -> Shapes:
    """The values, for a command that takes only one for each name."""
    found = combinations(texts)
    if len(found) > 1:
        raise ArgumentError(
            "--shape takes one value for each name here; ranges are for `kernelbay warm` and `save`"
        )
    return found[0]


def _bucket_ends(low: int, high: int) -> list[int]:
    """The sizes that stand for a range: its own ends, and both ends of each bucket in it.

    A bucket's last size fills whole vectors and tiles, and its first leaves a remainder.
    """
    if low > high:
        raise ArgumentError(f"the range {low}..{high} is empty")
    sizes = {low, high}
    for exponent in range(high.bit_length()):
        sizes |= {2**exponent, 2**exponent + 1}
    return sorted(size for size in sizes if low <= size <= high)


def _check_count(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise ArgumentError(f"--shape gives {count} combinations, and the limit is {MAX_COMBINATIONS}")
