"""`save`: write a model to one file, from which it starts at once."""

import os
from pathlib import Path
from typing import Any

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import SAVED_SUFFIX, is_saved_model
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, show, with_progress
from kernelbay.cli.shapes import combinations
from kernelbay.cli.subjects import model_options
from kernelbay.errors import ArgumentError


@click.command(epilog="Example: kernelbay save model.onnx -o model.kbay --shape input_ids=1x128")
@click.argument("path", metavar="MODEL")
@click.argument("inputs", nargs=-1)
@click.option("-o", "--output", metavar="FILE.kbay", help="By default the model's path, with that suffix.")
@model_options
@click.option(
    "--level",
    "levels",
    multiple=True,
    metavar="LEVEL",
    help="Save for machines of this level, such as x86-64-v3. By default, for this one's.",
)
@click.option("--tune", is_flag=True, help="First tune whatever has no record.")
@json_option
@with_runtime
def save(
    runtime: Runtime,
    path: str,
    inputs: tuple[str, ...],
    output: str | None,
    shapes: tuple[str, ...],
    levels: tuple[str, ...],
    tune: bool,
    as_json: bool,
    **loading: Any,
) -> None:
    """Write a model with its packed weights and its code to one file, which starts at once."""
    from kernelbay.cli.model import ModelSubject

    output = _output_path(path, output, inputs)
    wanted = combinations(shapes)
    runtime.tunes = tune
    tensors = [argument for argument in inputs if not is_saved_model(argument)]
    subject = ModelSubject(runtime, path, tensors, shapes=(), **loading)
    feed_sets = [subject.feeds_of(own) for own in wanted]
    if tune:
        for feeds in with_progress("Tuning", feed_sets):
            subject.model.run(feeds)
    subject.model.save(output, feed_sets, levels=levels or None)

    size = os.path.getsize(output)
    where = f" on {', '.join(levels)}" if levels else ""
    text = f"Saved {output}, of {size / 1e6:.1f} MB, for {counted(len(wanted), 'shape')}{where}"
    show(Answer(text, {"path": output, "bytes": size, "shapes": wanted, "levels": levels}), as_json)


def _output_path(model: str, option: str | None, inputs: tuple[str, ...]) -> str:
    """The file to write. No input ends in .kbay, so one that does is taken for it."""
    named = [argument for argument in inputs if is_saved_model(argument)]
    if option is not None:
        named.append(option)
    if len(named) > 1:
        raise ArgumentError(f"a model is saved to one file, got {' and '.join(named)}")
    output = named[0] if named else str(Path(model).with_suffix(SAVED_SUFFIX))
    if not is_saved_model(output):
        raise ArgumentError(f"a saved model's name ends in {SAVED_SUFFIX}, got {output!r}")
    return output
