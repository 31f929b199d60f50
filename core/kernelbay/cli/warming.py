"""`warm`: fill the cache ahead of time, as when building a container."""

from tempfile import TemporaryFile
from typing import Any

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, with_progress
from kernelbay.cli.shapes import combinations
from kernelbay.cli.subjects import model_options
from kernelbay.errors import StoreError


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
    try:  # elsewhere a cache that cannot be written is done without; here it is the whole point
        runtime.cache_dir.mkdir(0o755, parents=True, exist_ok=True)
        TemporaryFile(dir=runtime.cache_dir).close()
    except OSError as error:
        raise StoreError(f"cannot write to the cache folder {runtime.cache_dir}: {error.strerror}") from error
    model = runtime.load(path, **loading)
    # Tuning comes first, since a winner may need other code than the default does.
    runtime.tunes = tune
    for label in ["Tuning", "Compiling"] if tune else ["Compiling"]:
        for chosen in with_progress(label, wanted):
            model.run(model.sample_feeds(chosen))
    runtime.dispatcher.records.save()  # A run only warns about records that it cannot store.
    text = f"Ran {counted(len(wanted), 'shape')}; the cache is in {runtime.cache_dir}"
    show(Answer(text, {"cache_dir": runtime.cache_dir, "shapes": wanted}), as_json)
