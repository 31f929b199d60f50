"""What a command prints: a table for people, or JSON for programs."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple, Protocol

import click

from kernelbay.progress import progress_bar

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")


class Report(Protocol):
    """`str` gives its form for people."""

    def as_json(self) -> Any: ...


class Answer(NamedTuple):
    text: str
    data: Any

    def as_json(self) -> Any:
        return self.data

    def __str__(self) -> str:
        return self.text


def table(title: str, rows: Sequence[Mapping[str, object]]) -> str:
    """The rows' keys head the columns. A column with nothing in it is left out."""
    from kernelbay.tables import printable, render

    columns = [key for key in (rows[0] if rows else ()) if any(_cell(row[key]) for row in rows)]
    cells = ([_cell(row[key]) for key in columns] for row in rows)
    return render(title, columns, cells) if columns else printable(title)


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" * value
    return "" if value is None else str(value)


def show(report: Report, as_json: bool) -> None:
    text = json.dumps(_finite(report.as_json()), indent=1, default=str) if as_json else str(report)
    # A redirected stream on Windows cannot take "µ" or a table's rules.
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding))


def _finite(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings that `float` and JavaScript's `Number` read."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return json.dumps(data) if isinstance(data, float) and not isfinite(data) else data


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def with_progress(label: str, items: Sequence[Any]) -> Iterable[Any]:
    with progress_bar(label) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item
