"""Operators on text, which is an array of Python strings. Patterns have the syntax of RE2."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, operator
from kernelbay.ops.ml.ngrams import NGrams
from kernelbay.ops.ml.patterns import compiled_pattern
from kernelbay.ops.ml.tables import FLOAT32, TEXT, Attributes, integers, tables
from kernelbay.ops.shapes import broadcast
from kernelbay.tensors import INDICES, STRING, Array, Spec

_X = [Input("X", STRING)]
_CASE = {
    "case_change_action": Attribute("str", "NONE", ("NONE", "LOWER", "UPPER")),
    "locale": Attribute("str", None),
}
_TOKENS = {
    "mincharnum": Attribute("int"),
    "separators": Attribute("strs", None),
    "tokenexp": Attribute("str", None),
}
_NGRAMS = {
    "mode": Attribute("str", choices=("TF", "IDF", "TFIDF")),
    "min_gram_length": Attribute("int"),
    "max_gram_length": Attribute("int"),
    "max_skip_count": Attribute("int"),
    "ngram_counts": Attribute("ints"),
    "pool_strings": Attribute("strs", None),
    "pool_int64s": Attribute("ints", None),
    **tables("ngram_indexes", "weights"),
}


def _texts(*texts: Any) -> Array:
    return np.array(texts, TEXT)


@operator(
    "StringConcat",
    [Input("X", STRING), Input("Y", STRING)],
    cases=lambda: [Case((2, 3), (3,)), Case((), ()), Case((0, 2), (1, 2))],
)
def string_concat(x: Spec, y: Spec) -> Spec:
    """Each text of X followed by that of Y, with broadcasting."""
    return Spec(broadcast(x.shape, y.shape), TEXT)


def _split_cases() -> Iterator[Case]:
    lines = _texts([" a b  c ", ""], ["a,b,,c", "é"])
    yield from (Case(lines), Case(lines, delimiter=","), Case(lines, maxsplit=1), Case((0, 2)), Case((3,)))


@operator(
    "StringSplit",
    _X,
    attributes={"delimiter": Attribute("str", None), "maxsplit": Attribute("int", None)},
    outputs=2,
    cases=_split_cases,
)
def string_split(x: Spec, *, delimiter: str | None, maxsplit: int | None, outputs: int) -> None:
    """The parts of each text along a new axis, padded with empty ones, and their counts."""
    if outputs > 2:
        raise ArgumentError(f"has 2 outputs, {outputs} were asked for")


def _normalizer_cases() -> Iterator[Case]:
    days = _texts("Monday", "tuesday", "Été")
    yield from (Case(days, case_change_action=action) for action in ("NONE", "LOWER", "UPPER"))
    yield from (Case(days[None], stopwords=["monday"], is_case_sensitive=exact) for exact in (0, 1))
    yield from (Case(days[:1], stopwords=["Monday"]), Case((5,)), Case((0,)))


@operator(
    "StringNormalizer",
    _X,
    attributes={**_CASE, "is_case_sensitive": flag(0), "stopwords": Attribute("strs", None)},
    cases=_normalizer_cases,
)
def string_normalizer(x: Spec, **attributes: Any) -> None:
    """The texts that are no stop words, in lower or upper case. If none is left, one empty text."""
    if x.ndim != 1 and (x.ndim != 2 or x.shape[0] != 1):
        raise ShapeError("X needs the shape [texts] or [1, texts]")


@operator(
    "RegexFullMatch",
    _X,
    attributes={"pattern": Attribute("str", "")},
    validate=lambda attributes: compiled_pattern(attributes["pattern"]),
    cases=lambda: [Case((3, 4), pattern="[0-4]"), Case(_texts("ab", "Éa"), pattern=r"\p{Lu}\w+"), Case((0,))],
)
def regex_full_match(x: Spec, *, pattern: str) -> Spec:
    """Whether the pattern matches the whole of each text."""
    return Spec(x.shape, np.dtype(bool))


def _validate_tokenizer(attributes: Attributes) -> None:
    separators, token = attributes["separators"], attributes["tokenexp"]
    if not separators and not token:
        raise ArgumentError("needs either separators or tokenexp")
    if attributes["mincharnum"] < 1:
        raise ArgumentError(f"attribute 'mincharnum' takes a positive count, got {attributes['mincharnum']}")
    for pattern in separators or [token]:
        compiled_pattern(pattern, longest=True)


def _tokenizer_cases() -> Iterator[Case]:
    lines = _texts("A red fox, a hen.", "", "été")
    plain: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    yield from (Case(lines, tokenexp=token, **plain) for token in ("[a-z]+", ".", r"\pL+|,"))
    yield from (Case(lines[None], separators=found, **plain) for found in ([""], [" ", "[.,]"]))
    yield from (Case((0,), tokenexp="a", **plain), Case((2, 3), tokenexp="[0-4]", **plain))
    yield Case(lines, tokenexp=r"\w+", mark=1, mincharnum=2, pad_value="")


@operator(
    "Tokenizer",
    _X,
    domain="com.microsoft",
    attributes={**_TOKENS, "mark": Attribute("int"), "pad_value": Attribute("str")},
    validate=_validate_tokenizer,
    cases=_tokenizer_cases,
)
def tokenizer(x: Spec, **attributes: Any) -> None:
    """The tokens of each text along a new axis: what one pattern matches, or what lies between others."""
    if x.ndim not in (1, 2):
        raise ShapeError("X needs one or two axes")


def _tf_idf_cases() -> Iterator[Case]:
    pool = [2, 3, 0, 2, 3, 0, 0, 1, 2]
    for tokens in ({"pool_int64s": pool}, {"pool_strings": [str(token) for token in pool]}):
        common: dict[str, Any] = {
            "ngram_counts": [0, 3],
            "ngram_indexes": [4, 0, 1, 6, 2, 3],
            "max_gram_length": 2,
            **tokens,
        }
        for x in (Random((3, 20), 0, 3), Random((9,), 0, 3), (2, 0), (0, 4)):
            yield Case(x, mode="TF", min_gram_length=1, max_skip_count=0, **common)
        for mode in ("IDF", "TFIDF"):
            weights = [0.5, 1, 2, 3, 4, 5]
            yield Case(
                Random((3, 20), 0, 3),
                mode=mode,
                min_gram_length=2,
                max_skip_count=2,
                weights=weights,
                **common,
            )


@operator(
    "TfIdfVectorizer",
    [Input("X", STRING + INDICES)],
    attributes=_NGRAMS,
    validate=NGrams.of,
    cases=_tf_idf_cases,
)
def tf_idf_vectorizer(x: Spec, **attributes: Any) -> Spec:
    """For each row of tokens, how often each n-gram of a vocabulary occurs, or whether it does, weighted."""
    if x.ndim > 2:
        raise ShapeError("X needs the axes [rows, tokens] or [tokens]")
    return Spec((*x.shape[:-1], _counted_columns(x, attributes)), FLOAT32)


def _counted_columns(x: Spec, attributes: Attributes) -> int:
    name = "pool_strings" if x.dtype == TEXT else "pool_int64s"
    if not attributes[name]:
        raise DTypeError(f"an X of this type needs its vocabulary in {name}")
    return int(integers(attributes, "ngram_indexes").max()) + 1


def _count_cases() -> Iterator[Case]:
    common: dict[str, Any] = {
        "mincharnum": 1,
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 2,
        "max_skip_count": 1,
        "ngram_counts": [0, 2],
        "ngram_indexes": [2, 0, 1],
        "pool_strings": ["red", "3", "red", "fox"],
    }
    lines = _texts(["Red fox, red"], [""], ["red old fox"])
    yield from (
        Case(x, tokenexp="[a-z0-9]+", case_change_action="LOWER", **common) for x in (lines, (5,), (0,))
    )
    yield Case(lines, separators=[" "], **common)


def _validate_counts(attributes: Attributes) -> None:
    _validate_tokenizer(attributes)
    NGrams.of(attributes)


@operator(
    "CountTokens",
    _X,
    domain="kernelbay",
    attributes={**_CASE, **_TOKENS, **_NGRAMS},
    validate=_validate_counts,
    cases=_count_cases,
)
def count_tokens(x: Spec, **attributes: Any) -> Spec:
    """A StringNormalizer, a Tokenizer and a TfIdfVectorizer in one, with a row for each element of X."""
    return Spec((x.size, _counted_columns(x, attributes)), FLOAT32)
