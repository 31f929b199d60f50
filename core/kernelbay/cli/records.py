"""`records`: list, export, import and clear what tuning has stored."""

import warnings
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, table
from kernelbay.errors import ArgumentError, KernelbayWarning
from kernelbay.files import write_file
from kernelbay.records.codec import describe

if TYPE_CHECKING:
    from kernelbay.records.results import TuningResult


@click.group()
def records() -> None:
    """List, export, import or clear the stored perf records."""


@records.command("list")
@json_option
@with_runtime
def list_(runtime: Runtime, as_json: bool) -> None:
    """Show each record's winner, and why it is not used here if it is not."""
    index = runtime.dispatcher.records
    rows, data = [], []
    for result in _stored_results(runtime):
        winner = result.measurements[0]
        why_unused = index.why_unused(result)
        rows.append(
            {
                "call": result.call,
                "winner": winner.subject,
                "settings": describe(winner.record),
                "time": winner.time,
                "not used": why_unused,
            }
        )
        data.append(result.as_json() | {"unused": why_unused})
    show(Answer(table(f"{counted(len(rows), 'record')} in {index.path}", rows), data), as_json)


@records.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@json_option
@with_runtime
def export(runtime: Runtime, file: Path, as_json: bool) -> None:
    """Write every record as JSON, to FILE or to standard output."""
    from kernelbay.records.exchange import to_document

    results = _stored_results(runtime)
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
    from kernelbay.records.exchange import from_document

    try:
        results = from_document(file.read())
    except ArgumentError as error:
        raise ArgumentError(f"{file.name}: {error}") from None
    imported = runtime.dispatcher.records.store.merge(results)
    known = len(results) - imported
    text = f"Imported {counted(imported, 'record')}; {known} already known"
    show(Answer(text, {"imported": imported, "known": known}), as_json)


@records.command()
@json_option
@with_runtime
def clear(runtime: Runtime, as_json: bool) -> None:
    """Remove every record, and with them what is known of wrong kernels. Compiled code stays."""
    removed = runtime.dispatcher.records.store.clear()
    show(Answer(f"Removed {counted(removed, 'record')}", {"removed": removed}), as_json)


def _stored_results(runtime: Runtime) -> "list[TuningResult]":
    store = runtime.dispatcher.records.store
    results, unreadable = store.contents()
    if unreadable:
        message = f"skipped {counted(len(unreadable), 'unreadable row')} in {store.path}: {unreadable[0]}"
        warnings.warn(message, KernelbayWarning, stacklevel=2)
    return results
