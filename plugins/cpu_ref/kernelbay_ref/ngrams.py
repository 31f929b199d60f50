"""Counting the n-grams of a vocabulary."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.ops import NGrams, texts_of
from kernelbay_ref.tables import TableReference, elements_of, looked_up
from kernelbay_ref.text import in_case, tokens_of

_TEXTS_AT_ONCE = 128  # so that their tokens are still in cache when they are looked up


class _Vocabulary:
    """Finds n-grams. A token is a key of the 1-grams, and a tuple of tokens is a key of the longer ones."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self.attributes = attributes
        self._ngrams = NGrams.of(attributes)
        self._numbers: dict[int, dict[Any, int]] = {}
        for length, pool in self._ngrams.pools.items():
            keys = _windows(pool, length, apart=1, step=length)
            first = self._ngrams.first_numbers[length]
            self._numbers[length] = {key: number for number, key in enumerate(keys, first)}

    def count(self, tokens: list[Any], lengths: list[int], y: Array) -> None:
        """Writes the weighted counts of rows of tokens, which have these lengths, to a contiguous `y`."""
        row_start = np.arange(0, y.size, y.shape[-1]).repeat(lengths)  # for each token, a place in `y`
        counts = y.reshape(-1)
        counts.fill(0)
        for length, known in self._numbers.items():
            widest = 1
            if length > 1:
                widest = min(self.attributes["max_skip_count"] + 1, max(lengths, default=0) // (length - 1))
            for apart in range(1, widest + 1):
                windows = max(0, len(tokens) - (length - 1) * apart)
                numbers = looked_up(known, _windows(tokens, length, apart), windows, absent=-1)
                (starts,) = (numbers >= 0).nonzero()
                if length > 1:  # some windows reach into the next row
                    starts = starts[row_start[starts] == row_start[starts + (length - 1) * apart]]
                self._add(counts, row_start[starts], numbers[starts])

    def _add(self, counts: Array, row_starts: Array, numbers: Array) -> None:
        places, weights = row_starts + self._ngrams.columns[numbers], self._ngrams.weights[numbers]
        if self.attributes["mode"] == "IDF":
            counts[places] = weights
        else:
            np.add.at(counts, places, weights)


def _windows(tokens: Sequence[Any], length: int, apart: int, step: int = 1) -> Iterable[Any]:
    """The key of each run of `length` tokens that lie `apart`, starting at every `step`."""
    if length == 1:
        return tokens
    return zip(*(tokens[member * apart :: step] for member in range(length)))


class TfIdf(TableReference):
    """Looks each run of tokens up in a dict."""

    domain = ""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _Vocabulary:
        return _Vocabulary(call.attributes)

    def run(
        self, launch: _Vocabulary, inputs: Sequence[Any], outputs: Sequence[Array], context: Context
    ) -> None:
        rows, length = np.atleast_2d(inputs[0]).shape
        launch.count(elements_of(inputs[0]), [length] * rows, outputs[0])


class CountTokens(TfIdf):
    """Splits each text, and looks each run of its tokens up in a dict."""

    domain = "kernelbay"

    def run(
        self, launch: _Vocabulary, inputs: Sequence[Any], outputs: Sequence[Array], context: Context
    ) -> None:
        texts, given = texts_of(inputs[0]), launch.attributes
        if given["case_change_action"] != "NONE":
            texts = in_case(texts, given["case_change_action"], given["locale"])
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = slice(start, start + _TEXTS_AT_ONCE)
            rows = tokens_of(texts[some], given["separators"], given["tokenexp"], given["mincharnum"])
            launch.count(list(chain.from_iterable(rows)), list(map(len, rows)), outputs[0][some])


tf_idf_vectorizer = TfIdf("TfIdfVectorizer")
count_tokens = CountTokens("CountTokens")
