"""The native kernels for text, against RE2 and the reference."""

import random
from itertools import product

import numpy as np
import pytest
import re2

from kernelbay import ArgumentError, Op
from kernelbay_numba.kernels.automata import automaton_of

ATOMS = [
    *"aaabb1-. ]}",
    *(
        [
            r"\w",
            r"\W",
            r"\d",
            r"\D",
            r"\s",
            r"\S",
            r"\n",
            r"\.",
            r"\-",
            r"[ab]",
            r"[^a]",
            r"[a-c1]",
            r"[a-]",
            r"[-a]",
            r"[\d-b]",
            r"[^\w\n]",
            r"[^\W]",
            r"[+--]",
            r"[a^[]",
        ]
    ),
]
REPEATS = ["", "", "", "", "*", "+", "?", "*?", "??", "{0}", "{2}", "{0,}", "{2,}", "{0,2}", "{1,3}?"]
ODDITIES = [
    "^",
    "$",
    "{",
    "{,2}",
    "{01}",
    r"\b",
    "(?i)",
    "[]a]",
    "[[:alpha:]]",
    r"\x61",
    r"\Qa\E",
    "é",
    r"\$",
]
TEXTS = ["".join(letters) for length in range(4) for letters in product("ab1-\né", repeat=length)]
TEXTS += ["aaaa", "abab", "aaaaaa", " ", "\v", ".", ",", "]", "}", "^", "[", "$", "a\0", "\0", "😀", "a😀b"]


def random_pattern(chance, depth=2):
    parts = []
    for _ in range(chance.randrange(4)):
        if chance.random() < 0.04:
            atom = chance.choice(ODDITIES)
        elif depth and chance.random() < 0.3:
            atom = chance.choice(["(", "(?:"]) + random_pattern(chance, depth - 1) + ")"
        else:
            atom = chance.choice(ATOMS)
        parts.append(atom + chance.choice(REPEATS))
    if chance.random() < 0.25:
        parts.append("|" + random_pattern(chance, depth))
    return "".join(parts)


@pytest.mark.parametrize("rounds", [100, pytest.param(1500, marks=pytest.mark.slow)])
def test_random_patterns_match_as_in_re2(runtime, rounds):
    chance = random.Random(rounds)
    texts = np.array(TEXTS, object)
    native = 0
    for _ in range(rounds):
        pattern = chance.choice(["", "", "^"]) + random_pattern(chance) + chance.choice(["", "", "$"])
        try:
            found = runtime.run(Op("RegexFullMatch", pattern=pattern), [texts])
        except ArgumentError:
            continue
        native += automaton_of(pattern) is not None
        compiled = re2.compile(pattern)
        assert found.tolist() == [compiled.fullmatch(text) is not None for text in TEXTS], pattern
    assert native > 0.7 * rounds


@pytest.mark.parametrize("pattern", [r"\p{Lu}", "(a|b)*a(a|b){12}", "a{300}", "(?s).", "é", "a$b"])
def test_other_patterns_are_left_to_re2(runtime, pattern):
    choice = runtime.explain(Op("RegexFullMatch", pattern=pattern), [np.array(["a"], object)])
    assert choice.chosen.entry.is_reference


def test_many_texts_of_any_kind(agree):
    odd = np.array([*TEXTS, None, np.nan, b"a\x80", "a" * 1001] * 40, object).reshape(40, -1)
    for texts in (odd, odd.T, odd[:, :200], odd[:0], odd[0, 1, ...]):
        agree(Op("RegexFullMatch", pattern=r"\w+"), texts)
        agree(Op("MurmurHash3", domain="com.microsoft", seed=-7, positive=0), texts)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
def test_numbers_are_hashed_by_their_bytes(agree, dtype):
    numbers = np.arange(6000, dtype=dtype).reshape(2, -1)
    for x in (numbers, numbers.T, numbers[0, ::-3], numbers[0, 5, ...]):
        agree(Op("MurmurHash3", domain="com.microsoft", seed=3), x)
