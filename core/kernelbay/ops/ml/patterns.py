"""Regular expressions in the syntax of RE2, which ONNX prescribes. No pattern or text makes them stall."""

import re
from functools import lru_cache
from typing import Protocol

from kernelbay.errors import ArgumentError

_ESCAPE = r"\\[wd.?!()*+^$|\[\]{}/\\-]"
_CHARACTER = r"[A-Za-z0-9_ ,;:'\"#@%=<>/]"
_CLASS = rf"\[\^?(?:a-z|A-Z|0-9|{_CHARACTER}|[.?!]|{_ESCAPE})+\]"
_ONE = rf"(?:{_CLASS}|{_ESCAPE}|{_CHARACTER})"
_PLAIN = rf"{_ONE}+\+?|\\b(?:\\w)+\+\\b"
"""Patterns of single characters, of which only the last may repeat, as in `[a-z]+` and `\\b\\w\\w+\\b`.

They are what exporters write by default. Python's own engine reads them as RE2 does, finds the longest match
without backtracking, and lists the matches many times faster than RE2's binding.
"""


class Match(Protocol):
    """What the matches of `re` and of `re2` have in common."""

    def span(self) -> tuple[int, int]:
        """Return the positions in the text at which the match starts and ends."""


class Pattern(Protocol):
    """What the patterns of `re` and of `re2` have in common."""

    def fullmatch(self, text: str, /) -> Match | None:
        """Return the match of the whole text, or None."""

    def search(self, text: str, start: int, /) -> Match | None:
        """Return the first match that begins at or after `start`, or None."""


@lru_cache(256)
def compiled_pattern(pattern: str, longest: bool = False) -> Pattern:
    """With `longest`, the longest match at a place is found, and not that of the first alternative."""
    if re.fullmatch(_PLAIN, pattern):
        return re.compile(pattern, re.ASCII)
    import re2

    options = re2.Options()
    options.longest_match = longest
    options.log_errors = False
    try:
        found: Pattern = re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ArgumentError(f"{pattern!r} is not a pattern that RE2 takes: {cause}") from None
    return found
