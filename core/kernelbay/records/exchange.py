"""Tuning results as a versioned JSON document, to move them between machines."""

import json
from collections.abc import Iterable

from kernelbay.errors import ArgumentError
from kernelbay.records.results import TuningResult

FORMAT = "kernelbay-records"
VERSION = 1


def to_document(results: Iterable[TuningResult]) -> str:
    records = [result.as_json() for result in results]
    return json.dumps({"format": FORMAT, "version": VERSION, "records": records}, indent=1)


def from_document(data: bytes) -> list[TuningResult]:
    """Read every result of an export, or raise an `ArgumentError` that names the first entry at fault."""
    try:
        document = json.loads(data)  # Given bytes, it copes with a byte order mark and with UTF-16.
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ArgumentError(f"not an export of perf records: 'format' is not {FORMAT!r}")
    if document.get("version") != VERSION:
        raise ArgumentError(f"has version {document.get('version')!r}, and this Kernelbay reads {VERSION}")
    if not isinstance(document.get("records"), list):
        raise ArgumentError("'records' is not a list")
    results = []
    for position, entry in enumerate(document["records"]):
        try:
            results.append(TuningResult.from_json(entry))
        except ArgumentError as error:
            call = f" ({entry['call']})" if isinstance(entry, dict) and "call" in entry else ""
            raise ArgumentError(f"records[{position}]{call}: {error}") from None
    return results
