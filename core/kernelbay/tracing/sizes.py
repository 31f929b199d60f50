"""Symbolic sizes, with which one trace serves many shapes.

A `Size` is a polynomial with integer coefficients. Its unknowns, called atoms here, are a model's dynamic
sizes (the variables) and the floor divisions that do not come out even. It also carries a hint: its value in
the call being traced.

Comparing a size gives the answer for its hint, and records the question and the answer as a guard. So shape
functions that were written for integers work on sizes unchanged, and what was traced holds for every call
that passes the guards. Turning a size into an integer records the strictest guard: that it equals its hint.
"""

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelbay.tensors import Array, DType

Terms: TypeAlias = dict[tuple[int, ...], int]
"""A polynomial: each coefficient, by the sorted numbers of the atoms that it multiplies.

With atoms a and b, 2*a*a*b + 5 is {(0, 0, 1): 2, (): 5}.
"""

as_numbers = ContextVar("as_numbers", default=False)
"""Whether sizes are in the hands of code that takes them for integers."""


class Size:
    """A size that differs between calls. Equal polynomials are one object, and a constant one is an `int`.

    Arithmetic with anything but whole numbers falls back on the integer value.
    """

    __slots__ = ("hint", "symbols", "terms")

    def __init__(self, symbols: "Symbols", terms: Terms, hint: int) -> None:
        self.symbols = symbols
        self.terms = terms
        self.hint = hint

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
        for own_atoms, own_coefficient in self.terms.items():
            for other_atoms, other_coefficient in _terms(other).items():
                atoms = tuple(sorted(own_atoms + other_atoms))
                terms[atoms] = terms.get(atoms, 0) + own_coefficient * other_coefficient
        return self.symbols.polynomial(terms, self.hint * hint(other))

    __radd__ = __add__
    __rmul__ = __mul__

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
        """Planning's tables need a size's identity, and a shape function's set or dict its number."""
        if as_numbers.get():
            return hash(int(self))
        return id(self) >> 4  # the low bits of an address are always zero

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
        """The hint. The trace then holds only for calls in which the size has that value."""
        self.require_hint()
        return self.hint

    def __repr__(self) -> str:
        return str(self.hint)

    def require_hint(self) -> None:
        """Narrow the trace to the calls in which the size equals its hint."""
        self.symbols.is_zero(self - self.hint)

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


class _Division(NamedTuple):
    """An atom that is a floor division."""

    dividend: Size | int
    divisor: Size | int


class _Guard(NamedTuple):
    """A question that was asked of a size, and the answer that its hint gave."""

    size: Size
    is_equality: bool
    """Whether the question was `size == 0`, as against `size < 0`."""
    answer: bool


class Symbols:
    """The atoms and guards of one trace. Its sizes can be computed with only while it lives."""

    def __init__(self) -> None:
        self._atoms: list[_Division | None] = []
        """None stands for a variable."""
        self._hints: list[int] = []
        """One for each atom."""
        self._guards: dict[tuple[int, bool], _Guard] = {}
        """By the size's `id` and the kind of question, so that each is kept once."""
        self._polynomials: dict[frozenset[Any], Size] = {}
        self._quotients: dict[tuple[frozenset[Any], frozenset[Any]], Size] = {}
        self._weak_self: Symbols = weakref.proxy(self)
        """For its sizes, which would otherwise form a cycle with it that only the garbage collector frees."""

    def variable(self, value: int) -> Size:
        """A new variable, whose hint is `value`."""
        return self._atom(None, value)

    def polynomial(self, terms: Terms, value: int) -> Any:
        """The one `Size` with these terms, whose hint is `value`; or `value` itself if they hold no atom."""
        terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
        if not any(terms):  # only the constant term has an empty key
            return value
        return self._polynomials.setdefault(frozenset(terms.items()), Size(self._weak_self, terms, value))

    def quotient(self, dividend: Any, divisor: Any) -> Any:
        """Floor division. The terms that divide exactly stay a polynomial, and the rest become an atom."""
        if divisor == 0:
            raise ZeroDivisionError("division by zero")
        if dividend is divisor:
            return 1
        exact_terms = _exact_quotients(_terms(dividend), _terms(divisor))
        exact = self.polynomial(exact_terms, _evaluated(exact_terms, self._hints))
        rest = dividend - exact * divisor
        if type(rest) is not Size and (rest == 0 or type(divisor) is not Size):
            return exact + rest // hint(divisor)
        key = (frozenset(_terms(rest).items()), frozenset(_terms(divisor).items()))
        if key not in self._quotients:
            self._quotients[key] = self._atom(_Division(rest, divisor), hint(rest) // hint(divisor))
        return exact + self._quotients[key]

    def is_zero(self, size: Size | int) -> bool:
        """Whether the hint is zero. The answer becomes a guard."""
        answer = hint(size) == 0
        if isinstance(size, Size):
            self._guards[id(size), True] = _Guard(size, is_equality=True, answer=answer)
        return answer

    def is_negative(self, size: Size | float) -> bool:
        """Whether the hint is negative. The answer becomes a guard."""
        if not isinstance(size, Size):
            return size < 0
        answer = size.hint < 0
        self._guards[id(size), False] = _Guard(size, is_equality=False, answer=answer)
        return answer

    def assign(self, values: Iterable[int]) -> "Sizes | None":
        """Every size for these values of the variables, oldest first; or None if they fail a guard."""
        atom_values: list[int] = []
        sizes = Sizes(
            atom_values
        )  # a division needs only the atoms before it, so the list can grow meanwhile
        variable_values = iter(values)
        for division in self._atoms:
            if division is None:
                atom_values.append(next(variable_values))
            elif sizes[division.divisor] == 0:
                return None
            else:
                atom_values.append(sizes[division.dividend] // sizes[division.divisor])
        for size, is_equality, traced_answer in self._guards.values():
            answer = sizes[size] == 0 if is_equality else sizes[size] < 0
            if answer != traced_answer:
                return None
        return sizes

    def _atom(self, division: _Division | None, value: int) -> Size:
        number = len(self._atoms)
        self._atoms.append(division)
        self._hints.append(value)
        size: Size = self.polynomial({(number,): 1}, value)
        return size


class Sizes(dict[Any, int]):
    """`sizes[size]` is the value of a `Size`, or of an `int`, in one call."""

    def __init__(self, atoms: Sequence[int]) -> None:
        self.atoms = atoms

    def __missing__(self, size: Any) -> int:
        value = self[size] = _evaluated(size.terms, self.atoms) if type(size) is Size else size
        return value

    def of(self, sizes: Iterable[Any]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, sizes))

    def array(self, sizes: Iterable[Any], dtype: DType) -> Array:
        return np.array(self.of(sizes), dtype)


class Hints(Sizes):
    """The sizes of the call being traced."""

    def __missing__(self, size: Any) -> int:
        return hint(size)


HINTS = Hints(())


def _evaluated(terms: Terms, atom_values: Sequence[int]) -> int:
    total = 0
    for atoms, coefficient in terms.items():
        for atom in atoms:
            coefficient *= atom_values[atom]
        total += coefficient
    return total


def _exact_quotients(dividend: Terms, divisor: Terms) -> Terms:
    """The quotients of those terms that `divisor` divides exactly. Only a divisor of one term is tried."""
    if len(divisor) != 1:
        return {}
    ((divisor_atoms, divisor_coefficient),) = divisor.items()
    quotients = {}
    for atoms, coefficient in dividend.items():
        remaining = _without(atoms, divisor_atoms)
        if remaining is not None and coefficient % divisor_coefficient == 0:
            quotients[remaining] = coefficient // divisor_coefficient
    return quotients


def _without(atoms: tuple[int, ...], factors: tuple[int, ...]) -> tuple[int, ...] | None:
    """`atoms` with each of `factors` taken out once, or None if one of those is missing."""
    remaining = list(atoms)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)
