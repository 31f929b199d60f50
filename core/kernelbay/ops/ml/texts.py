"""How the elements of a tensor of strings are read."""

from operator import countOf

from kernelbay.tensors import Array


def texts_of(x: Array) -> list[str]:
    """The elements in a list. As in ONNX Runtime, a NaN or None in a column of text counts as its name."""
    elements: list[str] = x.ravel().tolist()
    if countOf(map(type, elements), str) == len(elements):
        return elements
    return [element if type(element) is str else _as_text(element) for element in elements]


def _as_text(element: object) -> str:
    return element.decode(errors="surrogateescape") if isinstance(element, bytes) else str(element)
