"""`warm`: fill the cache ahead of time, as when building a container."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, with_progress
from kernelbay.cli.shapes import combinations
from kernelbay.cli.subjects import model_options
from kernelbay.errors import StoreError
from kernelbay.unstored import collecting_unstored


@click.command(epilog="Example: kernelbay warm model.onnx --shape batch=1..8 --shape length=1..512")
@click.argument("path", metavar="MODEL")
@model_options
@click.option("--tune", is_flag=True, help="Also tune whatever has no record.")
@json_option
@with_runtime
def warm(
    runtime: Runtime, path: str, shapes: tuple[str, ...], tune: bool, as_json: bool, **loading: Any
) -> None:
    """Compile a model's kernels for a range of shapes, so that later processes need not."""
    wanted = combinations(shapes)
    _require_writable(runtime.cache_dir)
    with collecting_unstored() as reasons:
        model = runtime.load(path, **loading)
        # Tuning comes first, since a winner may need other code than the default does.
        runtime.tunes = tune
        for label in ["Tuning", "Compiling"] if tune else ["Compiling"]:
            for chosen in with_progress(label, wanted):
                model.run(model.sample_feeds(chosen))
                if reasons:
                    raise _cannot_write(runtime.cache_dir, reasons[0])
    runtime.dispatcher.records.save()  # A run only warns about records that it cannot store.
    text = f"Ran {counted(len(wanted), 'shape')}; the cache is in {runtime.cache_dir}"
    show(Answer(text, {"cache_dir": runtime.cache_dir, "shapes": wanted}), as_json)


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
