"""`records`: list, export, import and clear what tuning has stored."""

from pathlib import Path
from typing import IO

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, table, write_file
from kernelbay.errors import ArgumentError
from kernelbay.records.codec import describe
from kernelbay.records.exchange import from_document, to_document


@click.group()
def records() -> None:
    """List, export, import or clear the stored perf records."""


@records.command("list")
@json_option
@with_runtime
def list_(runtime: Runtime, as_json: bool) -> None:
    """Show each record's winner, and why it is not used here if it is not."""
    index = runtime.dispatcher.records
    results = index.store.read()
    rows = [
        {
            "call": result.call,
            "winner": (best := result.measurements[0]).subject,
            "settings": describe(best.record),
            "time": best.time,
            "not used": index.why_unused(result),
        }
        for result in results
    ]
    data = [result.as_json() | {"unused": index.why_unused(result)} for result in results]
    show(Answer(table(f"{counted(len(rows), 'record')} in {index.path}", rows), data), as_json)


@records.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@json_option
@with_runtime
def export(runtime: Runtime, file: Path, as_json: bool) -> None:
    """Write every record as JSON, to FILE or to standard output."""
    results = runtime.dispatcher.records.store.read()
    if str(file) == "-":
        click.echo(to_document(results))
        return
    write_file(file, f"{to_document(results)}\n".encode())
    show(Answer(f"Wrote {counted(len(results), 'record')} to {file}", {"exported": len(results)}), as_json)


@records.command("import")
@click.argument("file", type=click.File("rb"))
@json_option
@with_runtime
def import_(runtime: Runtime, file: IO[bytes], as_json: bool) -> None:
    """Merge an exported FILE into the store. Of two records for the same thing, the newer stays."""
    try:
        results = from_document(file.read())
    except ArgumentError as error:
        raise ArgumentError(f"{file.name}: {error}") from None
    taken = runtime.dispatcher.records.store.merge(results)
    text = f"Imported {counted(taken, 'record')}; {len(results) - taken} already known"
    show(Answer(text, {"imported": taken, "known": len(results) - taken}), as_json)


@records.command()
@json_option
@with_runtime
def clear(runtime: Runtime, as_json: bool) -> None:
    """Remove every record, and with them what is known of wrong kernels. Compiled code stays."""
    removed = runtime.dispatcher.records.store.clear()
    show(Answer(f"Removed {counted(removed, 'record')}", {"removed": removed}), as_json)
