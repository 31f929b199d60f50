"""The vocabulary of TfIdfVectorizer, in a checked form."""

from typing import NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.ml.tables import Attributes, floats, integers, require_length, the_one_given
from kernelbay.tensors import Array


class NGrams(NamedTuple):
    """The n-grams that are counted, numbered in the order of the pool."""

    pools: dict[int, tuple[str, ...] | tuple[int, ...]]
    """For each length that is counted, the tokens of its n-grams, one n-gram after another."""
    first_numbers: dict[int, int]
    """For each of those lengths, the number of its first n-gram."""
    columns: Array
    """For each n-gram, its place in the output."""
    weights: Array
    """For each n-gram, the factor of its count."""

    @classmethod
    def of(cls, attributes: Attributes) -> "NGrams":
        """Raises an `ArgumentError` if the attributes contradict one another."""
        shortest, longest = attributes["min_gram_length"], attributes["max_gram_length"]
        if not 1 <= shortest <= longest:
            raise ArgumentError(f"needs 1 ≤ min_gram_length ≤ max_gram_length, got {shortest} and {longest}")
        if attributes["max_skip_count"] < 0:
            raise ArgumentError(
                f"attribute 'max_skip_count' takes a count, got {attributes['max_skip_count']}"
            )
        pool = attributes[the_one_given(attributes, "pool_strings", "pool_int64s")]
        starts = attributes["ngram_counts"]
        pools, first_numbers, count = {}, {}, 0
        for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
            if not 0 <= start <= end <= len(pool) or (end - start) % length:
                raise ArgumentError(
                    f"attribute 'ngram_counts' puts the {length}-grams from {start} to {end} in a pool of "
                    f"{len(pool)}, which is no whole number of them"
                )
            if shortest <= length <= longest and start < end:
                pools[length], first_numbers[length] = pool[start:end], count
            count += (end - start) // length
        columns, weights = integers(attributes, "ngram_indexes"), floats(attributes, "weights")
        if len(columns) < max(count, 1) or columns.min() < 0:
            raise ArgumentError(
                f"attribute 'ngram_indexes' needs a column, from 0 on, for each of the {count} n-grams"
            )
        if len(weights):
            require_length("weights", weights, len(columns), "one for each of ngram_indexes")
        if len(weights) == 0 or attributes["mode"] == "TF":
            weights = np.ones(len(columns), np.float32)
        return cls(pools, first_numbers, columns, weights)
