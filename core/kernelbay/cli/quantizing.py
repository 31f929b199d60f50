"""`quantize`: make a model faster within an error budget, and save it."""

from pathlib import Path

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import SAVED_SUFFIX, is_saved_model, load
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, json_option, paragraphs, show
from kernelbay.errors import ArgumentError

# A saved model starts at once on the shapes that it was saved for, and plans any other when it comes.
_MOST_SAVED_SHAPES = 8

_SYNTAX = """\b
Each of SAMPLES is a .npz file with one set of feeds, or a folder of such files.
A model with one input also takes .npy files. A file may instead hold many
samples, stacked along its arrays' first axis.

Example: kernelbay quantize model.onnx samples/ --tolerance 0.02 -o small.kbay
"""


@click.command(epilog=_SYNTAX)
@click.argument("path", metavar="MODEL")
@click.argument("sources", metavar="SAMPLES...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--tolerance", type=float, default=0.02, show_default=True, help="Each output's relative error."
)
@click.option("-o", "--output", metavar="FILE.kbay", help="By default the model's path, as .quantized.kbay.")
@click.option("--disable", multiple=True, metavar="RULE", help="Switch off a rewrite rule.")
@json_option
@with_runtime
def quantize(
    runtime: Runtime,
    path: str,
    sources: tuple[Path, ...],
    tolerance: float,
    output: str | None,
    disable: tuple[str, ...],
    as_json: bool,
) -> None:
    """Give a model's steps the fastest precisions that keep its error within a tolerance, and save it."""
    from kernelbay.cli.samples import read_samples

    # Whatever can be refused is refused before the slow work.
    output = _output_path(path, output)
    model = load(runtime, path, disable=disable)
    samples = read_samples(model.graph, sources)

    small = model.quantize(samples, tolerance)
    by_shapes = {tuple(getattr(feed, "shape", None) for feed in feeds.values()): feeds for feeds in samples}
    small.save(output, list(by_shapes.values())[:_MOST_SAVED_SHAPES])

    report = small.quantization
    assert report is not None
    size = Path(output).stat().st_size
    text = paragraphs([str(report), f"Saved {output}, of {size / 1e6:.1f} MB"])
    show(Answer(text, {"path": output, "bytes": size, **report.as_json()}), as_json)


def _output_path(model: str, given: str | None) -> str:
    output = str(Path(model).with_suffix(f".quantized{SAVED_SUFFIX}")) if given is None else given
    if not is_saved_model(output):
        raise ArgumentError(
            f"a quantised model is saved under a name that ends in {SAVED_SUFFIX}, got {output!r}"
        )
    if not Path(output).parent.is_dir():
        raise ArgumentError(f"cannot write {output}: there is no folder {Path(output).parent}")
    return output
