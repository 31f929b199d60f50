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
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.4g} {unit}"


def printable(cell: object) -> str:
    """Names come from model files and plugins, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str("" if cell is None else cell))
