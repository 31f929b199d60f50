"""What a command prints: a table for people, or JSON for programs."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite
from typing import NamedTuple, Protocol, TypeVar

import click

from kernelbay.progress import progress_bar

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")


class Report(Protocol):
    """What a command can print. `str` gives its form for people."""

    def as_json(self) -> object: ...


class Answer(NamedTuple):
    """A report whose two forms are already made."""

    text: str
    data: object

    def as_json(self) -> object:
        return self.data

    def __str__(self) -> str:
        return self.text


def table(title: str, rows: Sequence[Mapping[str, object]]) -> str:
    """Render rows whose keys are the columns' headings. A column with nothing in it is left out."""
    from kernelbay.tables import printable, render

    headings = rows[0].keys() if rows else ()
    columns = [heading for heading in headings if any(_cell(row[heading]) for row in rows)]
    if not columns:
        return printable(title)
    return render(title, columns, [[_cell(row[column]) for column in columns] for row in rows])


def paragraphs(sections: Iterable[str]) -> str:
    """Join the sections that are not empty, with a blank line between them."""
    return "\n\n".join(section for section in sections if section)


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" if value else ""
    return "" if value is None else str(value)


def show(report: Report, as_json: bool) -> None:
    text = json.dumps(_finite(report.as_json()), indent=1, default=str) if as_json else str(report)
    # A redirected stream on Windows cannot take "µ" or a table's rules.
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding))


def _finite(data: object) -> object:
    """Replace NaN and infinity, which JSON lacks, by strings that `float` and JavaScript's `Number` read."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    if isinstance(data, float) and not isfinite(data):
        return json.dumps(data)
    return data


def counted(count: int, noun: str) -> str:
    """The count with its noun, as in "1 record" and "2 records"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def with_progress(label: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, and meanwhile show a progress bar if there is a terminal."""
    with progress_bar(label) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item
