"""Whole-number division that rounds up."""


def ceil_div(count: int, size: int) -> int:
    """Return the number of pieces of `size` that it takes to hold `count` things."""
    return (count + size - 1) // size


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
