"""How the elements of a tensor of strings are read."""

from kernelbay.tensors import Array


def texts_of(x: Array) -> list[str]:
    """The elements in a list. As in ONNX Runtime, a NaN or None in a column of text counts as its name."""
    elements: list[str] = x.ravel().tolist()
    try:
        "".join(elements)  # This is the quickest test that all are strings.
    except TypeError:
        return [element if isinstance(element, str) else _as_text(element) for element in elements]
    return elements


def _as_text(element: object) -> str:
    return element.decode(errors="surrogateescape") if isinstance(element, bytes) else str(element)
