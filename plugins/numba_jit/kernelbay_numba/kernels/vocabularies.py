"""Looking many texts or n-grams up in a hash table, for the encoders of categories and TfIdfVectorizer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, Step
from kernelbay.ops import Lookup, NGrams, texts_of
from kernelbay_numba.steps.messages import (
    WORD_BYTES,
    MessageArguments,
    Messages,
    encoded,
    message_arguments,
    message_launch,
)
from kernelbay_numba.steps.replays import as_function
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, Words, flat

_FEWEST_TEXTS = 256
"""For fewer, the reference's dict takes less time than joining the texts and calling a routine."""
_COST_PER_LOOK_UP = 16
_FEWEST_SLOTS_PER_KEY = 4


class HashTable(NamedTuple):
    """Runs of bytes as keys, with linear probing. Of equal keys, the last counts."""

    content: Elements
    starts: Words
    ends: Words
    slots: Words
    """The number of a key, or `absent` in an empty slot."""
    last_slot: Word
    """One less than a power of two, so it is also a mask."""
    absent: Word
    """The number of keys."""


class LookUpArguments(NamedTuple):
    messages: MessageArguments
    table: HashTable


class CountArguments(NamedTuple):
    tokens: Words
    y: Word
    rows: Word
    rows_per_task: Word
    row_length: Word
    row_width: Word
    ngrams: HashTable
    columns: Words
    weights: Word
    is_counting: Word
    """Whether each occurrence adds its weight, and not only the first."""
    window_count: Word
    window_lengths: Words
    window_spacings: Words


def _hash_table(target: Target, keys: Messages) -> HashTable:
    count = len(keys.starts)
    slots = np.full(1 << (_FEWEST_SLOTS_PER_KEY * count).bit_length(), count, np.int64)
    table = HashTable(*keys, slots=slots, last_slot=len(slots) - 1, absent=count)
    step = Step(target.routine("vocabularies.insert_keys"), flat(table._replace(slots=Address.output())))
    as_function(step, target.context, inputs=0)(slots)
    return table


def _as_messages(texts: list[str]) -> Messages:
    # With this handling of stray surrogates, texts that differ have bytes that differ.
    return encoded(texts, errors="surrogatepass")


def _text_finder(target: Target, table: HashTable, count: int) -> Callable[[Array], Array]:
    """A function that gives the number of the key for each of `count` texts, which must be at least one."""
    arguments = LookUpArguments(message_arguments(target, count), table)
    launch = message_launch(target, "vocabularies.find_messages", arguments)

    def find(x: Array) -> Array:
        numbers = np.empty(count, np.int64)
        launch(*_as_messages(texts_of(x)), numbers)
        return numbers

    return find


class _Encoding(NamedTuple):
    keys: HashTable
    values: Array


class _TextLookUp(NumbaKernel):
    name = "hash_table"
    dtypes = ("object",)
    takes_recorded_sizes = False

    def declines(self, call: Call) -> str | None:
        if call.input(0).size < _FEWEST_TEXTS:
            return f"is quicker than a dict only from {_FEWEST_TEXTS} texts on"
        return None


class TextEncoder(_TextLookUp):
    """Looks each text up in a hash table, in native code."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _Encoding:
        lookup = Lookup.of(self.op, call.attributes, call.input(0).dtype)
        keys = _hash_table(self.target(context), _as_messages(texts_of(lookup.keys)))
        return _Encoding(keys, lookup.values)

    def reshape(self, call: Call, prepared: _Encoding, record: PerfRecord, context: Context) -> Any:
        return _text_finder(self.target(context), prepared.keys, call.input(0).size), prepared.values

    def run(self, launch: Any, inputs: Sequence[Any], outputs: Sequence[Array], context: Context) -> None:
        find, values = launch
        # The numbers are all in range, and in its default mode `take` would write to a buffer first.
        values.take(find(inputs[0]), out=outputs[0].reshape(-1), mode="clip")


class TextOneHot(_TextLookUp):
    """Looks each text up in a hash table, in native code, and sets that place in a row of zeros."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> HashTable:
        return _hash_table(self.target(context), _as_messages(list(call.attributes["cats_strings"])))

    def reshape(self, call: Call, prepared: HashTable, record: PerfRecord, context: Context) -> Any:
        return _text_finder(self.target(context), prepared, call.input(0).size), call.attributes["zeros"]

    def run(self, launch: Any, inputs: Sequence[Any], outputs: Sequence[Array], context: Context) -> None:
        find, allows_unknown = launch
        (x,), (y,) = inputs, outputs
        count = y.shape[-1]
        numbers = find(x)
        (known,) = (numbers < count).nonzero()
        if len(known) < x.size and not allows_unknown:
            unknown = x.item(numbers.argmax())
            raise OutOfRangeError(f"{unknown!r} is none of the {count} categories, and `zeros` is 0")
        y.fill(0)
        y.reshape(-1)[known * count + numbers[known]] = 1


class _Vocabulary(NamedTuple):
    words: HashTable | None
    """Numbers the tokens, if they are texts."""
    ngrams: HashTable
    """A key is the integers of an n-gram's tokens."""
    lengths: tuple[int, ...]
    columns: Array
    weights: Array


class NGramCounts(NumbaKernel):
    """Numbers the tokens, and looks each run of those numbers up in a hash table, in native code."""

    name = "hash_table"
    dtypes = ("object", "int32", "int64")
    takes_recorded_sizes = False

    def declines(self, call: Call) -> str | None:
        if call.input(0).size == 0:
            return "needs at least one token"
        if not NGrams.of(call.attributes).pools:
            return "needs at least one n-gram of a length that is counted"
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _Vocabulary:
        target = self.target(context)
        ngrams = NGrams.of(call.attributes)
        tokens: list[Any] = [token for pool in ngrams.pools.values() for token in pool]
        words = None
        if call.input(0).dtype.hasobject:
            numbers = {word: number for number, word in enumerate(dict.fromkeys(tokens))}
            words = _hash_table(target, _as_messages(list(numbers)))
            tokens = [numbers[word] for word in tokens]

        lengths, counted = [], []
        for length, pool in ngrams.pools.items():
            count = len(pool) // length
            lengths.append(np.full(count, length, np.int64))
            counted.append(ngrams.first_numbers[length] + np.arange(count))
        sizes = WORD_BYTES * np.concatenate(lengths)
        ends = sizes.cumsum()
        keys = Messages(content=np.array(tokens, np.int64).view(np.uint8), starts=ends - sizes, ends=ends)
        return _Vocabulary(
            words=words,
            ngrams=_hash_table(target, keys),
            lengths=tuple(ngrams.pools),
            columns=ngrams.columns[np.concatenate(counted)],
            weights=ngrams.weights[np.concatenate(counted)],
        )

    def reshape(self, call: Call, prepared: _Vocabulary, record: PerfRecord, context: Context) -> Any:
        target = self.target(context)
        x, y = call.input(0), call.outputs[0]
        row_length = x.shape[-1] if x.ndim else 1
        rows = x.size // row_length
        windows = _windows(prepared.lengths, call.attributes["max_skip_count"], row_length)
        split = target.split(rows, cost=x.size * len(windows) * _COST_PER_LOOK_UP + y.size)
        arguments = CountArguments(
            tokens=Address.input(0),
            y=Address.output(),
            rows=rows,
            rows_per_task=split.items_per_task,
            row_length=row_length,
            row_width=y.shape[-1],
            ngrams=prepared.ngrams,
            columns=prepared.columns,
            weights=prepared.weights,
            is_counting=int(call.attributes["mode"] != "IDF"),
            window_count=len(windows),
            window_lengths=np.array([length for length, _ in windows], np.int64),
            window_spacings=np.array([spacing for _, spacing in windows], np.int64),
        )
        step = Step(
            target.routine("vocabularies.count_ngrams"),
            flat(arguments),
            tasks=split.tasks,
            scratch=WORD_BYTES * max(prepared.lengths),
        )
        numbered = _as_words if prepared.words is None else _text_finder(target, prepared.words, x.size)
        return numbered, as_function(step, context, inputs=1)

    def run(self, launch: Any, inputs: Sequence[Any], outputs: Sequence[Array], context: Context) -> None:
        numbered, count = launch
        count(numbered(inputs[0]), outputs[0])


def _as_words(x: Array) -> Array:
    return np.ascontiguousarray(x, np.int64)


def _windows(lengths: Sequence[int], most_skipped: int, row_length: int) -> list[tuple[int, int]]:
    """The length of each kind of n-gram that a row can hold, and how far its tokens lie apart."""
    windows = []
    for length in lengths:
        widest = 1 if length == 1 else min(most_skipped + 1, (row_length - 1) // (length - 1))
        windows += [(length, spacing) for spacing in range(1, widest + 1)]
    return windows
