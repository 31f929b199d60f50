"""The values of `--shape`: an input's shape or a label's size, either of which may have ranges."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import TypeAlias

from kernelbay.errors import ArgumentError
from kernelbay.tensors import Shape

Shapes: TypeAlias = dict[str, int | Shape]
MAX_COMBINATIONS = 4096
_SIZE = r"(\d{1,18})(?:\.\.(\d{1,18}))?"


def combinations(texts: Sequence[str]) -> list[Shapes]:
    """A name that is given again, or with a range, has several values."""
    values: dict[str, list[int | Shape]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(rf"\[?({_SIZE}([x×,]{_SIZE})*)?\]?", sizes) or not sizes:
            raise ArgumentError(f"--shape takes INPUT=1x128 or LABEL=128, got {text!r}")
        axes = [_telling_sizes(int(low), int(high or low)) for low, high in re.findall(_SIZE, sizes)]
        _check_count(prod(map(len, axes)))
        is_size = len(axes) == 1 and "[" not in sizes
        values.setdefault(name, []).extend(axes[0] if is_size else product(*axes))
    _check_count(prod(map(len, values.values())))
    return [dict(zip(values, chosen)) for chosen in product(*values.values())]


def one_of_each(texts: Sequence[str]) -> Shapes:
    first, *others = combinations(texts)
    if others:
        raise ArgumentError("--shape takes one value for each name here; ranges are for `kernelbay warm`")
    return first


def _telling_sizes(low: int, high: int) -> list[int]:
    """Both ends of each bucket: the last fills whole vectors and tiles, and the first leaves a remainder."""
    if low > high:
        raise ArgumentError(f"the range {low}..{high} is empty")
    edges = {(1 << power) + past for power in range(high.bit_length()) for past in (0, 1)}
    return sorted(size for size in {low, high, *edges} if low <= size <= high)


def _check_count(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise ArgumentError(f"--shape gives {count} combinations, and the limit is {MAX_COMBINATIONS}")
