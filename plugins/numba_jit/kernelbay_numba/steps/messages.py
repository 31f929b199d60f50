"""Texts for a routine: Python joins them into one run of bytes, and each task takes some of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array
from kernelbay.native import Address, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.steps.replays import as_function
from kernelbay_numba.toolkit import Elements, Target, Word, Words, flat

# The lengths of the texts are data, so the cost of each can only be guessed.
_COST_PER_MESSAGE = 16

WORD_BYTES = 8


class Messages(NamedTuple):
    """Runs of bytes in one array."""

    content: Array
    starts: Array
    ends: Array


class MessageArguments(NamedTuple):
    """The arrays of `Messages`, and the result."""

    content: Elements
    starts: Words
    ends: Words
    y: Word
    count: Word
    count_per_task: Word


def message_arguments(target: Target, count: int) -> MessageArguments:
    return MessageArguments(
        content=Address.input(0),
        starts=Address.input(1),
        ends=Address.input(2),
        y=Address.output(),
        count=count,
        count_per_task=ceil_div(max(count, 1), target.task_count(count * _COST_PER_MESSAGE)),
    )


def message_launch(target: Target, routine: str, arguments: Any) -> Callable[..., None]:
    """A function of the three arrays of `Messages` and of the result. The block has a field `messages`."""
    tasks = ceil_div(arguments.messages.count, arguments.messages.count_per_task)
    step = Step(target.routine(routine), flat(arguments), tasks)
    return as_function(step, target.context, inputs=len(Messages._fields))


def encoded(texts: list[str], errors: str) -> Messages:
    """The texts in UTF-8. A routine may read a whole word from any byte of a text.

    Encoding them all at once is many times quicker than one by one.
    """
    content = np.frombuffer(("\0".join(texts) + "\0" * (1 + WORD_BYTES)).encode(errors=errors), np.uint8)
    (ends,) = (content[:-WORD_BYTES] == 0).nonzero()
    if len(ends) > len(texts):  # Some text has a NUL of its own, or there are no texts.
        # `join` ignores a subclass's `encode`, whose lengths could lead a routine past the content.
        sizes = [len(str.encode(text, errors=errors)) + 1 for text in texts]
        ends = np.cumsum(sizes, dtype=np.int64) - 1
    starts = np.zeros(len(texts), np.int64)
    starts[1:] = ends[:-1] + 1
    return Messages(content, starts, ends)
