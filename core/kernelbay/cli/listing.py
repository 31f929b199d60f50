"""What is installed: `backends`, `kernels` and `describe`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import load
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, paragraphs, show, table
from kernelbay.cli.subjects import is_model, is_model_file
from kernelbay.errors import ArgumentError, NoKernelError, suggestion
from kernelbay.kernels.ids import KernelId
from kernelbay.ops.definition import REQUIRED, OpDefinition
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import EVERY

if TYPE_CHECKING:
    from kernelbay.graph.ir import ValueInfo

_DTYPES_SHOWN = 3


@click.command()
@json_option
@with_runtime
def backends(runtime: Runtime, as_json: bool) -> None:
    """List the installed backends, and why any of them is not working."""
    rows = [
        {
            "name": backend.name,
            "package": backend.package,
            "version": backend.version,
            "status": backend.status,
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
        runtime.registry.backend(backend)  # This raises unless the backend works.
    if dtype is not None and dtype not in EVERY:
        raise ArgumentError(f"no dtype is named {dtype!r}{suggestion(dtype, EVERY)}")
    if operator:
        entries = _ranked_entries(runtime, runtime.registry.catalog.find(operator))
    else:
        entries = list(runtime.registry)
    if backend is not None:
        entries = [entry for entry in entries if entry.backend == backend]
    if dtype is not None:
        entries = [entry for entry in entries if entry.place.dtype == dtype]
    show(Answer(_kernel_table(entries), [_kernel_fields(entry) for entry in entries]), as_json)


@click.command()
@click.argument("name")
@json_option
@with_runtime
def describe(runtime: Runtime, name: str, as_json: bool) -> None:
    """Describe an operator, a kernel by its id, or a model's inputs and outputs."""
    if _is_kernel_id(name) and not is_model_file(name):
        answer = _describe_kernel(runtime.registry.entry(name))
    elif is_model(name):
        answer = _describe_model(runtime, name)
    else:
        answer = _describe_operator(runtime, runtime.registry.catalog.find(name))
    show(answer, as_json)


def _is_kernel_id(name: str) -> bool:
    try:
        KernelId.parse(name)
    except NoKernelError:
        return False
    return True


def _ranked_entries(runtime: Runtime, definition: OpDefinition) -> list[Entry]:
    return sorted(runtime.registry.entries_of(definition), key=runtime.dispatcher.rank)


def _kernel_fields(entry: Entry) -> dict[str, object]:
    return {
        "id": entry.id,
        "backend": entry.backend,
        "operator": entry.op,
        "device": entry.place.device,
        "dtype": entry.place.dtype,
        "layout": entry.place.layout,
        "priority": entry.kernel.priority,
        "precision": entry.kernel.precision,
        "summary": entry.kernel.summary,
    }


def _kernel_table(entries: Iterable[Entry]) -> str:
    """A row for each kernel, with "*" in the id where it has several dtypes."""
    by_pattern: dict[KernelId, list[Entry]] = {}
    for entry in entries:
        by_pattern.setdefault(entry.kernel_id._replace(dtype="*"), []).append(entry)
    rows = [
        {
            "kernel": str(pattern) if len(group) > 1 else group[0].id,
            "priority": group[0].kernel.priority,
            "dtypes": _abridged([entry.place.dtype for entry in group]),
            "summary": group[0].kernel.summary,
        }
        for pattern, group in by_pattern.items()
    ]
    return table(counted(len(rows), "kernel"), rows)


def _abridged(dtypes: list[str]) -> str:
    left_out = len(dtypes) - _DTYPES_SHOWN
    if left_out <= 1:  # "and 1 more" would be no shorter than the name.
        return " ".join(dtypes)
    return f"{' '.join(dtypes[:_DTYPES_SHOWN])} and {left_out} more"


def _describe_kernel(entry: Entry) -> Answer:
    fields = _kernel_fields(entry)
    return Answer(table("", [{"field": field, "value": value} for field, value in fields.items()]), fields)


def _describe_operator(runtime: Runtime, definition: OpDefinition) -> Answer:
    inputs = [
        {
            "input": formal.name,
            "optional": formal.optional,
            "variadic": formal.variadic,
            "dtypes": formal.dtypes,
        }
        for formal in definition.inputs
    ]
    attributes = [
        {
            "attribute": name,
            "kind": attribute.kind,
            "required": attribute.default is REQUIRED,
            "default": None if attribute.default is REQUIRED else attribute.default,
            "choices": attribute.choices,
        }
        for name, attribute in definition.attributes.items()
    ]
    entries = _ranked_entries(runtime, definition)
    title = definition.qualified_name
    if definition.summary:
        title += f": {definition.summary}"
    data = {
        "operator": definition.qualified_name,
        "summary": definition.summary,
        "inputs": inputs,
        "attributes": attributes,
        "kernels": [_kernel_fields(entry) for entry in entries],
    }
    return Answer(paragraphs([table(title, inputs), table("", attributes), _kernel_table(entries)]), data)


def _describe_model(runtime: Runtime, path: str) -> Answer:
    model = load(runtime, path)
    inputs = [_value_fields(value) for value in model.inputs]
    outputs = [_value_fields(value) for value in model.outputs]
    sections = [table("Inputs", inputs), table("Outputs", outputs)]
    if model.metadata:
        rows = [{"key": key, "value": value} for key, value in model.metadata.items()]
        sections.append(table("Metadata", rows))
    sections.append(f"Rules that --disable takes: {' '.join(model.rules)}")
    data = {"inputs": inputs, "outputs": outputs, "metadata": model.metadata, "rules": model.rules}
    return Answer(paragraphs(sections), data)


def _value_fields(value: "ValueInfo") -> dict[str, object]:
    return {"name": value.name, "kind": value.kind, "dtype": value.dtype, "shape": value.shape}


COMMANDS = (backends, kernels, describe)
