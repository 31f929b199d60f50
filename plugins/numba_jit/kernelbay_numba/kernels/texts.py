"""RegexFullMatch and MurmurHash3. Python joins the texts into one run of bytes, and a routine reads that."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import Address, Step
from kernelbay.ops import ceil_div, texts_of
from kernelbay_numba.kernels.automata import Automaton, automaton_of
from kernelbay_numba.steps.replays import as_function
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, Words, flat

# The lengths of the texts are data, so the cost of each can only be guessed.
_COST_PER_MESSAGE = 16


class Messages(NamedTuple):
    """Runs of bytes in one array."""

    content: Array
    starts: Array
    ends: Array


class MessageArguments(NamedTuple):
    """The arrays of `Messages`, and a result with an element for each."""

    content: Elements
    starts: Words
    ends: Words
    y: Word
    count: Word
    count_per_task: Word


class MatchArguments(NamedTuple):
    messages: MessageArguments
    next_states: Word
    accepts: Elements


class HashArguments(NamedTuple):
    messages: MessageArguments
    seed: Word


class _OnMessages(NumbaKernel):
    """Its launch is a function of the three arrays of `Messages` and of the result."""

    takes_recorded_sizes = False

    def _messages(self, x: Array) -> Messages:
        raise NotImplementedError

    def run(
        self, launch: Callable[..., None], inputs: Sequence[Any], outputs: Sequence[Array], context: Context
    ) -> None:
        if outputs[0].size:
            launch(*self._messages(inputs[0]), outputs[0])


class FullMatch(_OnMessages):
    """Follows a table of states, with one look-up for each byte."""

    name = "automaton"
    dtypes = ("object",)

    def declines(self, call: Call) -> str | None:
        if automaton_of(call.attributes["pattern"]) is None:
            return "takes only short patterns of ASCII characters, classes, groups, alternatives and repeats"
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Automaton | None:
        return automaton_of(call.attributes["pattern"])

    def reshape(
        self, call: Call, prepared: Automaton, record: PerfRecord, context: Context
    ) -> Callable[..., None]:
        target = self.target(context)
        messages = _message_arguments(target, call)
        arguments = MatchArguments(messages, next_states=prepared.next_states, accepts=prepared.accepts)
        return _launch(target, "texts.full_match", arguments)

    def _messages(self, x: Array) -> Messages:
        return _encoded(texts_of(x), errors="surrogatepass")  # A stray byte then counts as one character.


class MurmurHash(_OnMessages):
    """Hashes the bytes of each element in native code."""

    name = "native"
    dtypes = ("object", "int32", "uint32", "int64", "uint64", "float32", "float64")

    def reshape(
        self, call: Call, prepared: None, record: PerfRecord, context: Context
    ) -> Callable[..., None]:
        target = self.target(context)
        arguments = HashArguments(_message_arguments(target, call), seed=call.attributes["seed"] % 2**32)
        return _launch(target, "texts.murmur_hash", arguments)

    def _messages(self, x: Array) -> Messages:
        if x.dtype.hasobject:
            return _encoded(texts_of(x), errors="surrogateescape")
        bounds = np.arange(x.size + 1, dtype=np.int64) * x.itemsize
        return Messages(content=x.ravel().view(np.uint8), starts=bounds[:-1], ends=bounds[1:])


def _message_arguments(target: Target, call: Call) -> MessageArguments:
    count = call.input(0).size
    return MessageArguments(
        content=Address.input(0),
        starts=Address.input(1),
        ends=Address.input(2),
        y=Address.output(),
        count=count,
        count_per_task=ceil_div(max(count, 1), target.task_count(count * _COST_PER_MESSAGE)),
    )


def _launch(target: Target, routine: str, arguments: MatchArguments | HashArguments) -> Callable[..., None]:
    tasks = ceil_div(arguments.messages.count, arguments.messages.count_per_task)
    step = Step(target.routine(routine), flat(arguments), tasks)
    return as_function(step, target.context, inputs=len(Messages._fields))


def _encoded(texts: list[str], errors: str) -> Messages:
    """At least one text, in UTF-8. Encoding them all at once is many times quicker than one by one."""
    content = np.frombuffer(("\0".join(texts) + "\0").encode(errors=errors), np.uint8)
    (ends,) = (content == 0).nonzero()
    if len(ends) > len(texts):  # Some text has a NUL of its own.
        ends = np.cumsum([len(text.encode(errors=errors)) + 1 for text in texts]) - 1
    starts = np.zeros(len(texts), np.int64)
    starts[1:] = ends[:-1] + 1
    return Messages(content, starts, ends)
