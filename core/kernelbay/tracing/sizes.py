"""Sizes that stand for a whole bucket of shapes.

A `Size` is a polynomial in a model's dynamic sizes. It carries a hint: its value in the call being traced.
Comparing it gives the hint's answer and records a guard, so ordinary shape functions work on it unchanged.
What was traced holds for every call that passes the guards.
"""

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from math import prod
from typing import Any, TypeAlias

import numpy as np

Terms: TypeAlias = dict[tuple[int, ...], int]
"""Coefficients, by the sorted numbers of the atoms that they multiply."""


as_numbers = ContextVar("as_numbers", default=False)
"""Whether sizes are in the hands of code that takes them for integers."""


class Size:
    """Equal polynomials are one object, and one with no variable is an `int`."""

    __slots__ = ("hint", "symbols", "terms")

    def __init__(self, symbols: "Symbols", terms: Terms, hint: int) -> None:
        self.symbols, self.terms, self.hint = symbols, terms, hint

    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return int(self) + other
        terms = self.terms.copy()
        for atoms, coefficient in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return self.symbols.polynomial(terms, self.hint + hint(other))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, float) and other.is_integer():  # a scale of Resize's, for one
            other = int(other)
        if not _is_whole(other):
            return int(self) * other
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                atoms = tuple(sorted(left + right))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return self.symbols.polynomial(terms, self.hint * hint(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return self.symbols.quotient(self, other) if _is_whole(other) else int(self) // other

    def __rfloordiv__(self, other: Any) -> Any:
        return self.symbols.quotient(other, self) if _is_whole(other) else other // int(self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __eq__(self, other: Any) -> bool:
        if _is_whole(other):
            return other is self or self.symbols.is_zero(self - other)
        return isinstance(other, float) and int(self) == other

    def __hash__(self) -> int:
        """By identity, for the planner's tables. A shape function's set or dict needs the number."""
        return hash(int(self)) if as_numbers.get() else id(self) >> 4

    def __lt__(self, other: Any) -> bool:
        return self.symbols.is_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return self.symbols.is_negative(other - self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> "Size":
        return self

    __ceil__ = __floor__

    def __index__(self) -> int:
        """The hint, to which the bucket is narrowed."""
        self.symbols.is_zero(self - self.hint)
        return self.hint

    def __repr__(self) -> str:
        return str(self.hint)

    def require_between(self, lower: int, upper: int) -> None:
        """Narrow the trace to the calls in which the size lies within these bounds, as its hint does."""
        assert lower <= self.hint <= upper
        self.symbols.is_negative(self - lower)
        self.symbols.is_negative(upper - self)


def hint(size: Any) -> int:
    """The value in the call being traced. Nothing but speed may depend on it, since it records no guard."""
    return size.hint if type(size) is Size else int(size)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Size | np.integer)


def _terms(value: Any) -> Terms:
    return value.terms if type(value) is Size else {(): int(value)}


class Symbols:
    """The variables of one trace, and its guards."""

    def __init__(self) -> None:
        self.atoms: list[tuple[Any, Any] | None] = []
        """None for a variable; otherwise the dividend and divisor of a floor division."""
        self.guards: dict[tuple[int, bool], tuple[Size, bool]] = {}
        """By a size's `id` and whether the question was `== 0`, as against `< 0`: the size and the answer."""
        self._weak_self: Symbols = weakref.proxy(self)
        """For its sizes, which would otherwise form a cycle with it that only the garbage collector frees."""
        self._hints: list[int] = []
        self._polynomials: dict[frozenset[Any], Size] = {}
        self._quotients: dict[tuple[Any, Any], Size] = {}

    def variable(self, value: int) -> Size:
        """`assign` takes the variables' values in the order in which they were made."""
        return self._atom(None, value)

    def polynomial(self, terms: Terms, value: int) -> Any:
        terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
        if not any(terms):
            return value
        return self._polynomials.setdefault(frozenset(terms.items()), Size(self._weak_self, terms, value))

    def quotient(self, dividend: Any, divisor: Any) -> Any:
        """Floor division. The terms that divide exactly stay a polynomial, and the rest become an atom."""
        if divisor == 0:
            raise ZeroDivisionError("division by zero")
        if dividend is divisor:
            return 1
        exact: Terms = {}
        if len(_terms(divisor)) == 1:
            ((factors, scale),) = _terms(divisor).items()
            for atoms, coefficient in _terms(dividend).items():
                if coefficient % scale == 0 and (others := _without(atoms, factors)) is not None:
                    exact[others] = coefficient // scale
        whole = self.polynomial(exact, _evaluated(exact, self._hints))
        rest = dividend - whole * divisor
        if type(rest) is not Size and (rest == 0 or type(divisor) is not Size):
            return whole + rest // hint(divisor)
        key = (frozenset(_terms(rest).items()), frozenset(_terms(divisor).items()))
        if key not in self._quotients:
            self._quotients[key] = self._atom((rest, divisor), hint(rest) // hint(divisor))
        return whole + self._quotients[key]

    def is_zero(self, size: Any) -> bool:
        return self._guarded(size, True, hint(size) == 0)

    def is_negative(self, size: Any) -> bool:
        return self._guarded(size, False, (size.hint if type(size) is Size else size) < 0)

    def _guarded(self, size: Any, is_equality: bool, answer: bool) -> bool:
        if type(size) is Size:
            self.guards[id(size), is_equality] = size, answer
        return answer

    def assign(self, values: Iterable[int]) -> "Sizes | None":
        """Every size, for these values of the variables. None if they lie outside the bucket."""
        atoms: list[int] = []
        sizes, given = Sizes(atoms), iter(values)
        for division in self.atoms:
            if division and not sizes[division[1]]:
                return None
            atoms.append(sizes[division[0]] // sizes[division[1]] if division else next(given))
        for (_, is_equality), (size, answer) in self.guards.items():
            if (sizes[size] == 0 if is_equality else sizes[size] < 0) != answer:
                return None
        return sizes

    def _atom(self, division: tuple[Any, Any] | None, value: int) -> Size:
        self.atoms.append(division)
        self._hints.append(value)
        size: Size = self.polynomial({(len(self.atoms) - 1,): 1}, value)
        return size


class Sizes(dict[Any, int]):
    """`sizes[size]` is the value of a `Size`, or of an `int`, in one call."""

    def __init__(self, atoms: Sequence[int]) -> None:
        self._atoms = atoms

    def __missing__(self, size: Any) -> int:
        value = self[size] = _evaluated(size.terms, self._atoms) if type(size) is Size else size
        return value

    def of(self, sizes: Iterable[Any]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, sizes))


class Hints(Sizes):
    """The sizes of the call being traced."""

    def __missing__(self, size: Any) -> int:
        return hint(size)


HINTS = Hints(())


def _evaluated(terms: Terms, atoms: Sequence[int]) -> int:
    return sum([prod([atoms[atom] for atom in factors], start=scale) for factors, scale in terms.items()])


def _without(atoms: tuple[int, ...], factors: tuple[int, ...]) -> tuple[int, ...] | None:
    others = list(atoms)
    for factor in factors:
        if factor not in others:
            return None
        others.remove(factor)
    return tuple(others)
