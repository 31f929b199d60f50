"""Tables for people."""

from collections.abc import Iterable, Sequence
from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def render(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table as plain text. Cells are never wrapped or cut, so that an id can be copied."""
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    text = StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    lines = [printable(title), *text.getvalue().splitlines()]
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def duration(seconds: float) -> str:
    """A time with four digits, in the unit that suits it."""
    if seconds >= 1:
        return f"{seconds:.4g} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.4g} ms"
    return f"{seconds * 1e6:.4g} µs"


def printable(cell: object) -> str:
    """The cell's text with control characters escaped: a name from a file must not steer the terminal."""
    text = "" if cell is None else str(cell)
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
