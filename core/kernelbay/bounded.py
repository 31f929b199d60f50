"""A table that forgets its oldest entries."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(table: dict[K, V], key: K, value: V, limit: int) -> V:
    """Store `value`, dropping the oldest quarter of a full table.

    The table is a plain dict so that a hit costs one look-up and no lock. Each operation here is
    atomic, and two threads that evict together merely drop the same entries.
    """
    if len(table) >= limit:
        for old in list(table)[: limit // 4 + 1]:
            table.pop(old, None)
    table[key] = value
    return value
