"""`warm`: fill the cache ahead of time, as when building a container."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import load
from kernelbay.cli.options import level_option, with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, with_progress
from kernelbay.cli.shapes import Shapes, combinations
from kernelbay.cli.subjects import model_options
from kernelbay.errors import ArgumentError, KernelbayError, OutOfRangeError, ShapeError, StoreError
from kernelbay.model import Model
from kernelbay.unstored import collecting_unstored

_REFUSALS = (ArgumentError, ShapeError, OutOfRangeError)
"""What a model raises for sizes that it cannot take, as opposed to a fault of the machine or of a kernel."""


@click.command(epilog="Example: kernelbay warm model.onnx --shape batch=1..8 --shape length=1..512")
@click.argument("path", metavar="MODEL")
@model_options
@level_option
@click.option("--tune", is_flag=True, help="Also tune whatever has no record.")
@json_option
@with_runtime
def warm(
    runtime: Runtime,
    path: str,
    shapes: tuple[str, ...],
    levels: tuple[str, ...],
    tune: bool,
    as_json: bool,
    **loading: Any,
) -> None:
    """Compile a model's kernels for a range of shapes, so that later processes need not."""
    wanted = combinations(shapes)
    for_other_machines = {level: runtime.at_level(level) for level in levels}
    _require_writable(runtime.cache_dir)
    model = load(runtime, path, **loading)
    # Tuning comes first, since a winner may need other code than the default does.
    model.runtime.tunes = tune
    accepted, refused = _run_each(model, wanted, "Tuning" if tune else "Compiling")
    if not accepted:
        raise refused[0].error
    if tune:
        _run_each(model, accepted, "Compiling")
    model.runtime.dispatcher.records.save()  # A run only warns about records that it cannot store.
    del model  # One copy of the packed weights at a time is enough.
    for level, other in for_other_machines.items():
        _run_each(load(other, path, **loading), accepted, f"Compiling for {level}")

    lines = [f"Skipped {_described(refusal.shapes)}: {refusal.error}" for refusal in refused]
    where = f" here and for {', '.join(for_other_machines)}" if levels else ""
    lines.append(f"Ran {counted(len(accepted), 'shape')}{where}; the cache is in {runtime.cache_dir}")
    data = {
        "cache_dir": runtime.cache_dir,
        "shapes": accepted,
        "skipped": [{"shapes": refusal.shapes, "reason": str(refusal.error)} for refusal in refused],
        "levels": list(for_other_machines),
    }
    show(Answer("\n".join(lines), data), as_json)


class _Refusal(NamedTuple):
    shapes: Shapes
    error: KernelbayError


def _run_each(model: Model, wanted: list[Shapes], label: str) -> tuple[list[Shapes], list[_Refusal]]:
    """Run the model once at each of the shapes, and give those that it took and those that it refused."""
    from kernelbay.saved.streams import conventions_of, run_like

    conventions = conventions_of(model, used=())
    accepted = []
    refused = []
    with collecting_unstored() as reasons:
        for chosen in with_progress(label, wanted):
            try:
                feeds = model.sample_feeds(chosen)
                model.run(feeds)
            except _REFUSALS as error:
                refused.append(_Refusal(chosen, error.with_traceback(None)))
            else:
                accepted.append(chosen)
                for convention in conventions:  # A stream's plans need other code than a plain run's.
                    run_like(model.stream(convention), feeds, model.graph)
            if reasons:
                raise _cannot_write(model.runtime.cache_dir, reasons[0])
    return accepted, refused


def _described(shapes: Shapes) -> str:
    """As the values of `--shape`."""
    texts = []
    for name, size in shapes.items():
        texts.append(f"{name}={'x'.join(map(str, size)) if isinstance(size, tuple) else size}")
    return " ".join(texts)


def _require_writable(cache_dir: Path) -> None:
    """Fail before the slow work, where that can be told. A plain run would do without the cache."""
    try:
        cache_dir.mkdir(0o755, parents=True, exist_ok=True)
        with TemporaryFile(dir=cache_dir) as probe:
            probe.write(b"A full disk may still take an empty file.")
    except OSError as error:
        raise _cannot_write(cache_dir, error.strerror) from error


def _cannot_write(cache_dir: Path, reason: str | None) -> StoreError:
    return StoreError(f"cannot write to the cache folder {cache_dir}: {reason}")
