"""Einsum, and the reading of its equations."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, operator
from kernelbay.ops.shapes import broadcast
from kernelbay.tensors import NUMBERS, Shape, Spec

_REST = "."  # the ellipsis, as one character


@lru_cache(256)
def _parsed(equation: str) -> tuple[list[str], str]:
    """The labels of each input, and those of the output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in [*left.split(","), output]):
        raise ArgumentError(f"equation {equation!r} is not of the form 'ij,...jk->...ik'")
    left = left.replace("...", _REST)
    output = output.replace("...", _REST)
    if not arrow:  # the output has the labels that are not summed over, in the order of the alphabet
        unrepeated = [label for label in left if label.isalpha() and left.count(label) == 1]
        output = _REST + "".join(sorted(unrepeated))
    for label in output.replace(_REST, ""):
        if label not in left or output.count(label) > 1:
            raise ArgumentError(
                f"equation {equation!r}: the output's {label!r} must come once, from an input"
            )
    return left.split(","), output


def _labelled(term: str, shape: Shape) -> dict[str, Shape]:
    """The sizes that each label of a term stands for: one, or for the ellipsis any number."""
    spare = len(shape) - len(term.replace(_REST, ""))
    if spare < 0 or (spare and _REST not in term):
        raise ShapeError(f"{term.replace(_REST, '...')!r} does not fit an input with {len(shape)} axes")
    found: dict[str, Shape] = {}
    for label in term:
        count = spare if label == _REST else 1
        if found.setdefault(label, shape[:count]) != shape[:count]:
            raise ShapeError(f"the diagonal {label!r} joins axes of different sizes")
        shape = shape[count:]
    return found


def axis_labels(equation: str, shapes: Sequence[Shape]) -> tuple[list[list[str]], list[str]]:
    """A label for every axis of each input and of the output, for a valid equation.

    The axes of an ellipsis are numbered from its end, which is how they broadcast.
    """

    def spelled_out(term: str, spare: int) -> list[str]:
        before, ellipsis, after = term.partition(_REST)
        numbers = [str(number) for number in range(-spare, 0)] if ellipsis else []
        return [*before, *numbers, *after]

    terms, output = _parsed(equation)
    spares = [len(shape) - len(term.replace(_REST, "")) for term, shape in zip(terms, shapes)]
    return [spelled_out(term, spare) for term, spare in zip(terms, spares)], spelled_out(output, max(spares))


def _cases() -> Iterator[Case]:
    yield from (Case((3, 3), equation=equation) for equation in ("ij->ji", "ii->i", "ii", "ij->", "ba"))
    yield Case((5, 7), (7, 9), equation="ij,jk")
    yield Case((7,), (7,), equation="i, i -> ")
    yield Case((2, 3, 5, 4), (2, 3, 6, 4), equation="bhqd,bhkd->bhqk")
    yield Case((2, 1, 3, 4), (1, 5, 4, 2), equation="...ij,...jk->...ik")
    yield Case((2, 3), (3, 4), (4,), equation="ij,jk,k->i")
    yield Case((), (3,), equation=",i->i")
    yield Case((3, 0), (0, 2), equation="ij,jk->ik")


@operator(
    "Einsum",
    [Input("Inputs", NUMBERS, variadic=True)],
    attributes={"equation": Attribute("str")},
    family="product",
    cases=_cases,
)
def einsum(*inputs: Spec, equation: str) -> Spec:
    """Products summed over the axes that an equation labels, as `numpy.einsum`."""
    terms, output = _parsed(equation)
    if len(terms) != len(inputs):
        raise ArgumentError(f"equation {equation!r} is for {len(terms)} inputs, got {len(inputs)}")
    sizes: dict[str, Shape] = {_REST: ()}
    for term, spec in zip(terms, inputs):
        for label, shape in _labelled(term, spec.shape).items():
            sizes[label] = broadcast(sizes.get(label, ()), shape)
    if sizes[_REST] and _REST not in output:
        raise ShapeError(f"equation {equation!r} needs '...' in its output too")
    return Spec(tuple(size for label in output for size in sizes[label]), inputs[0].dtype)
