"""Operators on text."""

import re
from collections.abc import Iterable
from itertools import compress
from operator import not_
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from kernelbay import Array
from kernelbay.ops import Pattern, Shape, compiled_pattern, texts_of
from kernelbay_ref.common import reference

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"
_ASCII_LOCALES = ("C", "POSIX")
_ASCII_CASES = {
    "LOWER": str.maketrans(ascii_uppercase, ascii_lowercase),
    "UPPER": str.maketrans(ascii_lowercase, ascii_uppercase),
}
_TURKIC_CASES = {"LOWER": str.maketrans("Iİ", "ıi"), "UPPER": str.maketrans("i", "İ")}


def _padded(rows: list[list[str]], shape: Shape, padding: str) -> Array:
    """The rows along a new last axis after `shape`."""
    width = max(map(len, rows), default=0)
    elements: list[str] = []
    for row in rows:
        elements += row
        if len(row) < width:
            elements += [padding] * (width - len(row))
    return np.fromiter(elements, object, len(elements)).reshape(*shape, width)


@reference("StringConcat", widen=False)
def string_concat(x: Array, y: Array) -> Array:
    x, y = np.broadcast_arrays(x, y)
    return np.array([first + second for first, second in zip(texts_of(x), texts_of(y))], object).reshape(
        x.shape
    )


@reference("StringSplit", widen=False)
def string_split(x: Array, *, delimiter: str | None, maxsplit: int | None) -> tuple[Array, Array]:
    most = -1 if maxsplit is None else maxsplit
    if delimiter:
        rows = [text.split(delimiter, most) if text else [] for text in texts_of(x)]
    elif maxsplit is None:
        rows = list(map(str.split, texts_of(x)))
    else:
        rows = [text.strip().split(None, most) for text in texts_of(x)]
    counts = np.fromiter(map(len, rows), np.int64, len(rows)).reshape(x.shape)
    return _padded(rows, x.shape, ""), counts


def in_case(texts: list[str], action: str, locale: str | None) -> list[str]:
    """Lower case is Python's, in which exporters' vocabularies were made. In upper case an ß stays as it is.

    The system's locales play no part.
    """
    if locale in _ASCII_LOCALES:
        change = str.lower if action == "LOWER" else str.upper
        if "".join(texts).isascii():
            return list(map(change, texts))
        return [change(text) if text.isascii() else text.translate(_ASCII_CASES[action]) for text in texts]
    if locale and locale.startswith(("tr_", "tr-", "az_", "az-")):
        texts = [text.translate(_TURKIC_CASES[action]) for text in texts]
    return list(map(str.lower if action == "LOWER" else _upper_of_same_length, texts))


def _upper_of_same_length(text: str) -> str:
    changed = text.upper()
    if len(changed) == len(text):
        return changed
    return "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in text)


@reference("StringNormalizer", widen=False)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: tuple[str, ...] | None,
) -> Array:
    texts = texts_of(x)
    changed = texts if case_change_action == "NONE" else in_case(texts, case_change_action, locale)
    if stopwords and texts:
        if is_case_sensitive:
            kept = _unless_among(changed, texts, stopwords)
        elif _tells_texts_apart_as_lower_case(case_change_action, locale):
            kept = _unless_among(changed, changed, in_case(list(stopwords), case_change_action, locale))
        else:
            lowered = in_case(texts, "LOWER", locale)
            kept = _unless_among(changed, lowered, in_case(list(stopwords), "LOWER", locale))
        changed = kept or [""]
    return np.fromiter(changed, object, len(changed)).reshape(*x.shape[:-1], len(changed))


def _tells_texts_apart_as_lower_case(action: str, locale: str | None) -> bool:
    """In the C locale only ASCII letters have cases, and those pair up."""
    return action == "LOWER" or (action == "UPPER" and locale in _ASCII_LOCALES)


def _unless_among(texts: list[str], forms: list[str], dropped: Iterable[str]) -> list[str]:
    """The texts whose forms are not among those dropped."""
    return list(compress(texts, map(not_, map(set(dropped).__contains__, forms))))


@reference("RegexFullMatch", widen=False)
def regex_full_match(x: Array, *, pattern: str) -> Array:
    matches = map(compiled_pattern(pattern).fullmatch, texts_of(x))
    return np.array([match is not None for match in matches], bool).reshape(x.shape)


def _matches(pattern: Pattern, text: str, shortest: int) -> list[str]:
    """The search goes on after a match, or from its second character if it is too short."""
    tokens, position = [], 0
    while position < len(text) and (match := pattern.search(text, position)):
        start, end = match.span()
        if end - start >= shortest:
            tokens.append(text[start:end])
            position = end
        else:
            position = start + 1
    return tokens


def _between(separator: Pattern, text: str, shortest: int) -> list[str]:
    """A separator that matches nothing takes the character after it."""
    parts, position = [], 0
    while position < len(text) and (match := separator.search(text, position)):
        start, end = match.span()
        parts.append(text[position:start])
        position = max(end, start + 1)
    parts.append(text[position:])
    return [part for part in parts if len(part) >= shortest]


def tokens_of(
    texts: list[str], separators: tuple[str, ...] | None, token: str | None, shortest: int
) -> list[list[str]]:
    """The tokens of each text, by Tokenizer's rules."""
    if separators == ("",) or (not separators and token == "."):
        return [list(text) for text in texts]
    if separators:
        rows = [[text] for text in texts]
        for separator in (compiled_pattern(source, longest=True) for source in separators):
            rows = [[part for text in row for part in _between(separator, text, shortest)] for row in rows]
        return rows
    pattern = compiled_pattern(token, longest=True)
    if isinstance(pattern, re.Pattern) and shortest == 1:  # such a pattern has no groups and no empty match
        return list(map(pattern.findall, texts))
    return [_matches(pattern, text, shortest) for text in texts]


@reference("Tokenizer", domain="com.microsoft", widen=False)
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] | None,
    tokenexp: str | None,
) -> Array:
    rows = tokens_of(texts_of(x), separators, tokenexp, mincharnum)
    if mark and any(rows):
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
    return _padded(rows, x.shape, pad_value)
