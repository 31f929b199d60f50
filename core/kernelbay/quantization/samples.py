"""The feeds that a model is quantised on: some to calibrate on, and the others to judge the result by."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, KernelbayError
from kernelbay.graph.feeds import checked_feeds
from kernelbay.graph.ir import Graph

MOST_SAMPLES = 512
"""No more are read, so that an endless generator can be passed. More would change little but the time."""
_HELD_OUT_EVERY = 3


class Sample(NamedTuple):
    number: int
    """Its place among the samples as they were given, from 0."""
    feeds: Mapping[str, Any]
    is_held_out: bool


def checked_samples(graph: Graph, given: object) -> list[Sample]:
    """The distinct samples. One in three is held out, and those are spread evenly in case they are sorted."""
    if isinstance(given, Mapping):
        raise DTypeError("`samples` takes several sets of feeds, got one dict: pass a list of a few dozen")
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        raise DTypeError(f"`samples` takes an iterable of feeds, such as a list; got {type(given).__name__}")
    samples: list[Sample] = []
    digests = set()
    for number, feeds in enumerate(islice(given, MOST_SAMPLES)):
        with blamed_on_sample(number):
            # A generator may fill the same array again for its next sample.
            values = deepcopy(checked_feeds(graph, feeds))
        # The copy of a sample that was calibrated on would be no judge.
        digest = _digest(values)
        if digest not in digests:
            digests.add(digest)
            samples.append(Sample(number, values, is_held_out=len(samples) % _HELD_OUT_EVERY == 0))
    if not samples:
        raise ArgumentError(
            "`samples` is empty: pass a few dozen sets of feeds like those the model will get"
        )
    return samples


def _digest(feeds: Mapping[str, Any]) -> bytes:
    """The same for equal feeds, in whatever order and layout they come."""
    contents = [
        (name, feed.copy(order="C") if isinstance(feed, np.ndarray) else feed)
        for name, feed in sorted(feeds.items())
    ]
    return sha256(pickle.dumps(contents)).digest()


@contextmanager
def blamed_on_sample(number: int) -> Iterator[None]:
    """Make an error say which sample it came from."""
    try:
        yield
    except KernelbayError as error:
        raise type(error)(f"sample {number}: {error}") from error.__cause__
