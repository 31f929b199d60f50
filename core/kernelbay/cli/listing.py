"""What is installed: `backends`, `kernels` and `describe`."""

from collections.abc import Iterable
from typing import Any

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, table
from kernelbay.errors import ArgumentError, suggestion
from kernelbay.ops.definition import REQUIRED, OpDefinition
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import EVERY


@click.command()
@json_option
@with_runtime
def backends(runtime: Runtime, as_json: bool) -> None:
    """List the installed backends, and why any of them is not working."""
    rows = [
        {
            **{field: getattr(backend, field) for field in ("name", "package", "version", "status")},
            "kernels": len(backend.offer.kernels),
            "delegates": sorted({delegate.name for delegate in backend.offer.delegates}),
            "operators": [definition.qualified_name for definition in backend.offer.ops],
            "reason": backend.reason,
        }
        for backend in runtime.backends
    ]
    show(Answer(table("", rows), rows), as_json)


@click.command()
@click.argument("operator", required=False)
@click.option("--backend", metavar="NAME", help="Only this backend's.")
@click.option("--dtype", metavar="NAME", help="Only those for this dtype, under their full ids.")
@json_option
@with_runtime
def kernels(
    runtime: Runtime, operator: str | None, backend: str | None, dtype: str | None, as_json: bool
) -> None:
    """List the kernels, of every operator or of one."""
    if backend is not None:
        runtime.registry.backend(backend)
    if dtype not in (None, *EVERY):
        raise ArgumentError(f"no dtype is named {dtype!r}{suggestion(str(dtype), EVERY)}")
    entries = _entries(runtime, runtime.registry.catalog.find(operator)) if operator else runtime.registry
    wanted = [e for e in entries if backend in (None, e.backend) and dtype in (None, e.place.dtype)]
    show(Answer(_kernel_table(wanted), [_kernel(entry) for entry in wanted]), as_json)


@click.command()
@click.argument("name")
@json_option
@with_runtime
def describe(runtime: Runtime, name: str, as_json: bool) -> None:
    """Describe an operator, a kernel by its id, or a model's inputs and outputs."""
    from kernelbay.cli.subjects import is_model

    if name.count("/") == 5 and not is_model(name, by_slash=False):
        kernel = _kernel(runtime.registry.entry(name))
        rows = [{"field": field, "value": value} for field, value in kernel.items()]
        show(Answer(table("", rows), kernel), as_json)
    elif is_model(name):
        show(_model(runtime, name), as_json)
    else:
        show(_operator(runtime, runtime.registry.catalog.find(name)), as_json)


def _entries(runtime: Runtime, definition: OpDefinition) -> list[Entry]:
    return sorted(runtime.registry.entries_of(definition), key=runtime.dispatcher.rank)


def _kernel(entry: Entry) -> dict[str, Any]:
    place = entry.place._asdict()
    about = {"priority": entry.kernel.priority, "summary": entry.kernel.summary}
    return {"id": entry.id, "backend": entry.backend, "operator": entry.op, **place, **about}


def _kernel_table(entries: Iterable[Entry]) -> str:
    """A row for each kernel, with "*" in the id where it has several dtypes."""
    grouped: dict[str, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(entry._replace(place=entry.place._replace(dtype="*")).id, []).append(entry)
    rows = [
        {
            "kernel": pattern if others else first.id,
            "priority": first.kernel.priority,
            "dtypes": _dtypes([entry.place.dtype for entry in (first, *others)]),
            "summary": first.kernel.summary,
        }
        for pattern, (first, *others) in grouped.items()
    ]
    return table(counted(len(rows), "kernel"), rows)


def _dtypes(names: list[str]) -> str:
    return " ".join(names if len(names) <= 4 else [*names[:3], f"and {len(names) - 3} more"])


def _operator(runtime: Runtime, definition: OpDefinition) -> Answer:
    inputs = [
        {"input": formal.name, "optional": formal.optional, "variadic": formal.variadic}
        | {"dtypes": formal.dtypes}
        for formal in definition.inputs
    ]
    attributes = [
        {"attribute": name, "kind": kind, "required": default is REQUIRED}
        | {"default": None if default is REQUIRED else default, "choices": choices}
        for name, (kind, default, choices) in definition.attributes.items()
    ]
    entries = _entries(runtime, definition)
    title = ": ".join(filter(None, [definition.qualified_name, definition.summary]))
    parts = [table(title, inputs), table("", attributes), _kernel_table(entries)]
    data = {"operator": definition.qualified_name, "summary": definition.summary, "inputs": inputs}
    data |= {"attributes": attributes, "kernels": [_kernel(entry) for entry in entries]}
    return Answer("\n\n".join(filter(None, parts)), data)


def _model(runtime: Runtime, path: str) -> Answer:
    model = runtime.load(path)
    inputs, outputs = (
        [{"name": v.name, "kind": v.kind, "dtype": v.dtype, "shape": v.shape} for v in values]
        for values in (model.inputs, model.outputs)
    )
    metadata = [{"key": key, "value": value} for key, value in model.metadata.items()]
    parts = [table("Inputs", inputs), table("Outputs", outputs), table("Metadata" * bool(metadata), metadata)]
    parts.append(f"Rules that --disable takes: {' '.join(model.rules)}")
    data = {"inputs": inputs, "outputs": outputs, "metadata": model.metadata, "rules": model.rules}
    return Answer("\n\n".join(filter(None, parts)), data)


COMMANDS = (backends, kernels, describe)
