"""RegexFullMatch and MurmurHash3. Python joins the texts into one run of bytes, and a routine reads that."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.ops import texts_of
from kernelbay_numba.kernels.automata import Automaton, automaton_of
from kernelbay_numba.steps.messages import (
    MessageArguments,
    Messages,
    encoded,
    message_arguments,
    message_launch,
)
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word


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
        messages = message_arguments(target, call.input(0).size)
        arguments = MatchArguments(messages, next_states=prepared.next_states, accepts=prepared.accepts)
        return message_launch(target, "texts.full_match", arguments)

    def _messages(self, x: Array) -> Messages:
        return encoded(texts_of(x), errors="surrogatepass")  # A stray byte then counts as one character.


class MurmurHash(_OnMessages):
    """Hashes the bytes of each element in native code."""

    name = "native"
    dtypes = ("object", "int32", "uint32", "int64", "uint64", "float32", "float64")

    def reshape(
        self, call: Call, prepared: None, record: PerfRecord, context: Context
    ) -> Callable[..., None]:
        target = self.target(context)
        arguments = HashArguments(
            message_arguments(target, call.input(0).size), seed=call.attributes["seed"] % 2**32
        )
        return message_launch(target, "texts.murmur_hash", arguments)

    def _messages(self, x: Array) -> Messages:
        if x.dtype.hasobject:
            return encoded(texts_of(x), errors="surrogateescape")
        bounds = np.arange(x.size + 1, dtype=np.int64) * x.itemsize
        return Messages(content=x.ravel().view(np.uint8), starts=bounds[:-1], ends=bounds[1:])
