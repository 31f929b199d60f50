"""A regular expression as a table of states, for the part of RE2's syntax that most patterns keep to.

That part is ASCII: characters, classes, groups, alternatives and repeats. Every character beyond ASCII is
then alike to a pattern, so the first byte of its UTF-8 stands for it, and its other bytes change nothing.

Each character or class in the pattern is a *position*, and a state is the set of positions that the last
character of the text can have matched. This is Glushkov's construction, followed by the subset construction.
"""

import re
import string
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelbay import Array

DEAD = 0
"""The state of a text that no ending can make match."""
START = 1

_LONGEST_PATTERN = 256
_MOST_POSITIONS = 256
_MOST_STATES = 1024

Symbols: TypeAlias = frozenset[int]
Positions: TypeAlias = frozenset[int]

_BEYOND_ASCII = 128
_ALL_SYMBOLS = frozenset(range(_BEYOND_ASCII + 1))
_CONTINUATION_BYTES = slice(0x80, 0xC0)
_FIRST_BYTES = slice(0xC0, 0x100)
_CLASSES = {
    "d": frozenset(string.digits.encode()),
    "s": frozenset(b"\t\n\f\r "),
    "w": frozenset(f"{string.ascii_letters}{string.digits}_".encode()),
}
_CONTROLS = {"f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_SIMPLE_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_COUNT = "0|[1-9][0-9]{0,3}"
# Whether a repeat is lazy makes no difference to a full match.
_REPEAT = re.compile(rf"(?:(?P<simple>[*+?])|\{{(?P<least>{_COUNT})(?P<comma>,(?P<most>{_COUNT})?)?\}})\??")


class Automaton(NamedTuple):
    next_states: Array
    """uint16 [states, 256], by the next byte of a text."""
    accepts: Array
    """For each state, whether a text that ends there matches."""


class _Unsupported(Exception):
    """The pattern is for RE2 itself to run."""


class _Fragment(NamedTuple):
    """A part of a pattern: the positions that can begin and end a match of it."""

    first: Positions = frozenset()
    last: Positions = frozenset()
    matches_empty: bool = True


class _Parser:
    """Reads a pattern that RE2 has accepted. Position 0 stands before the text."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._cursor = 0
        self.symbols: list[Symbols] = [frozenset()]
        """What each position matches."""
        self.followers: list[Positions] = [frozenset()]
        """The positions that can come next after each."""

    def final_positions(self) -> Positions:
        """Read the whole pattern, and give the positions at which a match can end."""
        start = _Fragment(last=frozenset({0}), matches_empty=False)
        return self._joined(start, self._alternatives()).last

    def _skip(self, text: str) -> bool:
        is_next = self._pattern.startswith(text, self._cursor)
        if is_next:
            self._cursor += len(text)
        return is_next

    def _peek(self, count: int = 1) -> str:
        return self._pattern[self._cursor : self._cursor + count]

    def _alternatives(self) -> _Fragment:
        either = self._sequence()
        while self._skip("|"):
            other = self._sequence()
            either = _Fragment(
                first=either.first | other.first,
                last=either.last | other.last,
                matches_empty=either.matches_empty or other.matches_empty,
            )
        return either

    def _sequence(self) -> _Fragment:
        if self._cursor == 0:
            self._skip("^")  # At the pattern's two ends, anchors add nothing to a full match.
        sequence = _Fragment()
        while self._peek() not in ("", "|", ")") and self._peek(2) != "$":
            sequence = self._joined(sequence, self._repeated())
        return sequence

    def _joined(self, left: _Fragment, right: _Fragment) -> _Fragment:
        for position in left.last:
            self.followers[position] |= right.first
        return _Fragment(
            first=left.first | right.first if left.matches_empty else left.first,
            last=left.last | right.last if right.matches_empty else right.last,
            matches_empty=left.matches_empty and right.matches_empty,
        )

    def _repeated(self) -> _Fragment:
        """An atom with its repeat, if it has one. Each copy is read afresh, to have positions of its own."""
        start = self._cursor
        atom = self._atom()
        repeat = _REPEAT.match(self._pattern, self._cursor)
        if repeat is None:
            return atom
        least, most = _bounds(repeat)
        whole = _Fragment()
        for number in range(max(least, 1) if most is None else most):
            if number > 0:
                self._cursor = start
                atom = self._atom()
            whole = self._joined(whole, atom if number < least else atom._replace(matches_empty=True))
        if most is None:  # The last copy may follow itself.
            self._joined(atom, atom)
        self._cursor = repeat.end()
        return whole

    def _atom(self) -> _Fragment:
        if self._skip("(?:") or self._skip("("):
            group = self._alternatives()
            self._skip(")")
            return group
        if self._peek() in "*+?{^$":  # After an opening parenthesis, a question mark begins flags or a name.
            raise _Unsupported
        if self._skip("."):
            symbols = _ALL_SYMBOLS - {ord("\n")}
        elif self._skip("["):
            symbols = self._bracketed()
        else:
            symbols = self._escaped_class() or frozenset({self._character()})
        if len(self.symbols) == _MOST_POSITIONS:
            raise _Unsupported
        position = frozenset({len(self.symbols)})
        self.symbols.append(symbols)
        self.followers.append(frozenset())
        return _Fragment(first=position, last=position, matches_empty=False)

    def _bracketed(self) -> Symbols:
        is_negated = self._skip("^")
        if self._peek() == "]":
            raise _Unsupported
        symbols: set[int] = set()
        while not self._skip("]"):
            if self._peek(2) == "[:":
                raise _Unsupported
            if escaped := self._escaped_class():
                symbols |= escaped
                continue
            low = high = self._character()
            if self._peek(2) != "-]" and self._skip("-"):
                high = self._character()
            symbols.update(range(low, high + 1))
        return _ALL_SYMBOLS - symbols if is_negated else frozenset(symbols)

    def _escaped_class(self) -> Symbols | None:
        for letter, symbols in _CLASSES.items():
            if self._skip(f"\\{letter}"):
                return symbols
            if self._skip(f"\\{letter.upper()}"):
                return _ALL_SYMBOLS - symbols
        return None

    def _character(self) -> int:
        is_escaped = self._skip("\\")
        character = self._peek()
        self._cursor += 1
        if is_escaped and character.isalnum():
            if character not in _CONTROLS:
                raise _Unsupported
            return ord(_CONTROLS[character])
        return ord(character)


def _bounds(repeat: re.Match[str]) -> tuple[int, int | None]:
    """The least and the most times. None is no limit."""
    if repeat["simple"]:
        return _SIMPLE_REPEATS[repeat["simple"]]
    least = int(repeat["least"])
    if not repeat["comma"]:
        return least, least
    return least, int(repeat["most"]) if repeat["most"] else None


@lru_cache(64)
def automaton_of(pattern: str) -> Automaton | None:
    """For a pattern that RE2 takes. It is None if the pattern uses more syntax, or needs too many states."""
    if not pattern.isascii() or len(pattern) > _LONGEST_PATTERN:
        return None
    parser = _Parser(pattern)
    try:
        final_positions = parser.final_positions()
    except _Unsupported:
        return None

    # Symbols that the same positions match lead to the same state.
    symbols_by_positions = defaultdict(list)
    for symbol in _ALL_SYMBOLS:
        matching = frozenset(position for position, own in enumerate(parser.symbols) if symbol in own)
        symbols_by_positions[matching].append(symbol)

    states: list[Positions] = [frozenset(), frozenset({0})]
    numbers = {state: number for number, state in enumerate(states)}
    by_symbol = np.zeros((_MOST_STATES, len(_ALL_SYMBOLS)), np.uint16)
    for number, state in enumerate(states):  # The list grows meanwhile.
        followers = {follower for position in state for follower in parser.followers[position]}
        for matching, symbols in symbols_by_positions.items():
            reached = matching & followers
            if reached not in numbers:
                if len(states) == _MOST_STATES:
                    return None
                numbers[reached] = len(states)
                states.append(reached)
            by_symbol[number, symbols] = numbers[reached]

    next_states = np.empty((len(states), 256), np.uint16)
    next_states[:, :_BEYOND_ASCII] = by_symbol[: len(states), :_BEYOND_ASCII]
    next_states[:, _CONTINUATION_BYTES] = np.arange(len(states))[:, None]
    next_states[:, _FIRST_BYTES] = by_symbol[: len(states), _BEYOND_ASCII:]
    return Automaton(next_states, accepts=np.array([bool(state & final_positions) for state in states]))
