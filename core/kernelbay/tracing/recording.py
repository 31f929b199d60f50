"""Recording what a function does with integers, so that it can be redone for others without the function.

The function runs once on `RecordedInt`s, which act as the integers that they stand for. Arithmetic on them is
written down. A comparison gives the true answer, and narrows the range of inputs for which the record holds
to those that would give the same answer. Anything else needs the plain number, and narrows that range to one
value. So wherever the resulting `Formula` applies, the function would have taken the same path.

A `Size` does the same for a graph, but keeps polynomials in a normal form so that equal shapes are seen to be
equal. That makes each operation several times dearer, and a kernel's tiling has hundreds.
"""

import operator
from collections.abc import Callable, Sequence
from math import gcd
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")

Operation: TypeAlias = Callable[[int, int], int]
Term: TypeAlias = tuple[int, int, int]
"""(node, scale, offset) stands for the node's value × scale + offset. A constant has node 0 and scale 0."""
Formula: TypeAlias = Callable[..., list[int] | None]
"""Takes a function's inputs, and gives its outputs, or None if it might take another path for them."""

_SYMBOLS: dict[Operation, str] = {
    operator.add: "+",
    operator.mul: "*",
    operator.floordiv: "//",
    operator.mod: "%",
}
_UNBOUNDED = 2**62
_MOST_FORMULAS = 48
_FREE_RECORDINGS = 4
_MISSES_PER_RECORDING = 16


class _Recorder:
    """The nodes of one recording: node 0, then the inputs, then the results of operations."""

    def __init__(self, inputs: Sequence[int]) -> None:
        self.values = [0, *inputs]
        self.lows = [-_UNBOUNDED] * len(self.values)
        self.highs = [_UNBOUNDED] * len(self.values)
        self.nodes: dict[tuple[Operation, Term, Term], int] = {}
        """By what computes them, so that nothing is written down twice."""

    def term(self, number: Any) -> Term | None:
        """None for what is no integer. A node that can have only one value counts as a constant."""
        if type(number) is int:
            return 0, 0, number
        if type(number) is RecordedInt and number.recorder is self:
            if self.lows[number.node] == self.highs[number.node]:
                return 0, 0, number.value
            return number.node, number.scale, number.offset
        return (0, 0, int(number)) if isinstance(number, int | np.integer | RecordedInt) else None

    def number(self, node: int, scale: int, offset: int) -> Any:
        return RecordedInt(self, node, scale, offset) if scale else offset

    def node(self, operation: Operation, left: Term, right: Term) -> int:
        node = self.nodes.get((operation, left, right))
        if node is None:
            node = self.nodes[operation, left, right] = len(self.values)
            values = self.values
            values.append(
                operation(values[left[0]] * left[1] + left[2], values[right[0]] * right[1] + right[2])
            )
            self.lows.append(-_UNBOUNDED)
            self.highs.append(_UNBOUNDED)
        return node

    def add(self, left: Term, right: Term) -> Any:
        offset = left[2] + right[2]
        if left[0] == right[0] or not left[0] or not right[0]:
            return self.number(left[0] or right[0], left[1] + right[1], offset)
        first, second = sorted((left, right))
        common = gcd(first[1], second[1]) * (1 if first[1] > 0 else -1)
        node = self.node(operator.add, (first[0], first[1] // common, 0), (second[0], second[1] // common, 0))
        return self.number(node, common, offset)

    def subtract(self, left: Term, right: Term) -> Any:
        return self.add(left, (right[0], -right[1], -right[2]))

    def multiply(self, left: Term, right: Term) -> Any:
        if not left[0]:
            return self.number(right[0], right[1] * left[2], right[2] * left[2])
        if not right[0]:
            return self.number(left[0], left[1] * right[2], left[2] * right[2])
        first, second = sorted((left, right))
        first_factor, second_factor = gcd(first[1], first[2]), gcd(second[1], second[2])
        node = self.node(
            operator.mul,
            (first[0], first[1] // first_factor, first[2] // first_factor),
            (second[0], second[1] // second_factor, second[2] // second_factor),
        )
        return self.number(node, first_factor * second_factor, 0)

    def divide(self, left: Term, right: Term) -> Any:
        self._require_nonzero(right)
        if not right[0] and left[1] % right[2] == 0:
            return self.number(left[0], left[1] // right[2], left[2] // right[2])
        return self.number(self.node(operator.floordiv, left, right), 1, 0)

    def remainder(self, left: Term, right: Term) -> Any:
        self._require_nonzero(right)
        if not right[0] and left[1] % right[2] == 0:
            return left[2] % right[2]
        return self.number(self.node(operator.mod, left, right), 1, 0)

    def is_less(self, left: Term, right: Term) -> bool:
        """The answer, to which the range of the difference's node is narrowed."""
        difference = self.subtract(left, right)
        if type(difference) is int:
            return difference < 0
        node, scale, offset = difference.node, difference.scale, difference.offset
        # The answer changes between this value of the node and the next.
        boundary = (-offset - 1) // scale if scale > 0 else offset // -scale
        if self.values[node] <= boundary:
            self.highs[node] = min(self.highs[node], boundary)
        else:
            self.lows[node] = max(self.lows[node], boundary + 1)
        return bool(difference.value < 0)

    def is_equal(self, left: Term, right: Term) -> bool:
        """Numbers that differ are kept in their order, so only the comparison that holds is recorded."""
        values = self.values
        if values[left[0]] * left[1] + left[2] > values[right[0]] * right[1] + right[2]:
            return not self.is_less(right, left)
        return not self.is_less(left, right) and not self.is_less(right, left)

    def _require_nonzero(self, divisor: Term) -> None:
        if self.is_equal(divisor, (0, 0, 0)):
            raise ZeroDivisionError("integer division by zero")


def _operator(
    recorded: Callable[[_Recorder, Term, Term], Any], name: str, *, is_reflected: bool = False
) -> Callable[["RecordedInt", Any], Any]:
    """A method of `RecordedInt`. With a float or an array it does what the plain number would."""
    plain = getattr(operator, name)

    def method(self: "RecordedInt", other: Any) -> Any:
        recorder = self.recorder
        own_term, other_term = recorder.term(self), recorder.term(other)
        assert own_term is not None
        if other_term is None:
            return plain(other, int(self)) if is_reflected else plain(int(self), other)
        if is_reflected:
            return recorded(recorder, other_term, own_term)
        return recorded(recorder, own_term, other_term)

    return method


class RecordedInt:
    """An integer that records what is done with it. It is no `int`, so nothing can read it unrecorded."""

    __slots__ = ("node", "offset", "recorder", "scale", "value")
    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to the methods below.

    def __init__(self, recorder: _Recorder, node: int, scale: int, offset: int) -> None:
        self.recorder = recorder
        self.node = node
        self.scale = scale
        self.offset = offset
        self.value = recorder.values[node] * scale + offset

    __add__ = __radd__ = _operator(_Recorder.add, "add")
    __mul__ = __rmul__ = _operator(_Recorder.multiply, "mul")
    __sub__ = _operator(_Recorder.subtract, "sub")
    __rsub__ = _operator(_Recorder.subtract, "sub", is_reflected=True)
    __floordiv__ = _operator(_Recorder.divide, "floordiv")
    __rfloordiv__ = _operator(_Recorder.divide, "floordiv", is_reflected=True)
    __mod__ = _operator(_Recorder.remainder, "mod")
    __rmod__ = _operator(_Recorder.remainder, "mod", is_reflected=True)
    __lt__ = _operator(_Recorder.is_less, "lt")
    __gt__ = _operator(_Recorder.is_less, "lt", is_reflected=True)
    __le__ = _operator(lambda recorder, left, right: not recorder.is_less(right, left), "le")
    __ge__ = _operator(lambda recorder, left, right: not recorder.is_less(left, right), "ge")

    def __eq__(self, other: Any) -> Any:
        recorder = self.recorder
        own_term, other_term = recorder.term(self), recorder.term(other)
        assert own_term is not None
        if other_term is not None:
            return recorder.is_equal(own_term, other_term)
        return False if other is None or isinstance(other, str) else int(self) == other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __pow__(self, exponent: Any) -> Any:
        return int(self) ** exponent

    def __index__(self) -> int:
        """The plain number. The record then holds only where the node has the value that it has now."""
        recorder = self.recorder
        recorder.lows[self.node] = recorder.highs[self.node] = recorder.values[self.node]
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def bit_length(self) -> int:
        """As an `int`'s. The record then holds between two powers of two."""
        magnitude = abs(self)
        length = 0
        while magnitude >= 1 << length:
            length += 1
        return length


def _formula(recorder: _Recorder, inputs: int, outputs: Sequence[Term]) -> Formula:
    """The record as a Python function, which is quicker than a loop over its nodes.

    Its source holds nothing but integers, operators and the names made here.
    """
    checks = {}
    for node, (low, high) in enumerate(zip(recorder.lows, recorder.highs)):
        breaches = [f"n{node} < {low}"] if low != -_UNBOUNDED else []
        if high != _UNBOUNDED:
            breaches.append(f"n{node} > {high}")
        if breaches:
            checks[node] = [f"if {' or '.join(breaches)}: return None"]

    # Going backwards, a node is known to be needed by the time that it is reached.
    needed = {*checks, *(node for node, _, _ in outputs)}
    body = [f"return [{', '.join(map(_source, outputs))}]"]
    for (operation, left, right), node in reversed(recorder.nodes.items()):
        if node in needed:
            needed.update((left[0], right[0]))
            body += checks.get(node, ())
            body.append(f"n{node} = ({_source(left)}) {_SYMBOLS[operation]} ({_source(right)})")
    input_nodes = range(1, 1 + inputs)
    for node in input_nodes:
        body += checks.get(node, ())
    head = f"def formula({', '.join(f'n{node}' for node in input_nodes)}):"
    names: dict[str, Formula] = {}
    exec("\n    ".join([head, *reversed(body)]), {}, names)
    return names["formula"]


def _source(term: Term) -> str:
    node, scale, offset = term
    if not node:
        return f"{offset:d}"
    scaled = f"n{node}" if scale == 1 else f"n{node} * {scale:d}"
    return f"{scaled} + {offset:d}" if offset else scaled


Outcome: TypeAlias = tuple[T, list[Any]]
"""What a recorded function gives: something that depends only on the path taken, and integers."""


class Formulas(Generic[T]):
    """The formulas for one function, each for a range of its inputs. Threads share them without a lock."""

    def __init__(self) -> None:
        self._known: list[tuple[T, Formula]] = []
        """Newest first."""
        self._recordings = 0
        self._hits = 0
        self._misses = 0

    def find(self, inputs: Sequence[int]) -> Outcome[T] | None:
        """What the function would give, if a formula applies."""
        for path, formula in self._known:
            outputs = formula(*inputs)
            if outputs is not None:
                self._hits += 1
                return path, outputs
        return None

    def learn(
        self,
        function: Callable[[Sequence[Any]], Outcome[T] | None],
        inputs: Sequence[int],
        expected: Outcome[T],
    ) -> None:
        """Record the function, which gives `expected` here, unless recording has not paid so far."""
        self._misses += 1
        if self._recordings >= _FREE_RECORDINGS + self._hits + self._misses // _MISSES_PER_RECORDING:
            return
        self._recordings += 1
        recorder = _Recorder(inputs)
        try:
            outcome = function([RecordedInt(recorder, node, 1, 0) for node in range(1, 1 + len(inputs))])
        except Exception:  # It has just worked on plain integers, so it needs them.
            return
        if outcome is None or outcome[0] != expected[0]:
            return
        terms = [term for term in map(recorder.term, outcome[1]) if term is not None]
        formula = _formula(recorder, len(inputs), terms)
        if formula(*inputs) == expected[1]:
            self._known = [(expected[0], formula), *self._known[: _MOST_FORMULAS - 1]]
