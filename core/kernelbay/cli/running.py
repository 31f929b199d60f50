"""The commands that take an operator or a model: `run`, `explain`, `profile`, `tune`, `bench`, `verify`."""

from pathlib import Path

import click

from kernelbay.cli.output import show
from kernelbay.cli.subjects import SYNTAX, Subject, with_subject
from kernelbay.errors import KernelError
from kernelbay.progress import progress_bar

_FILE = click.Path(dir_okay=False, path_type=Path)
_budget = click.option("--budget", type=float, metavar="SECONDS", help="Begin no candidate after this time.")
_save_pins = click.option("--save-pins", type=_FILE, help="Model: write the plan's kernel ids, for --pins.")


@click.command(epilog=SYNTAX)
@click.option("-o", "--output", type=_FILE, help="Write the outputs to a .npy or .npz file.")
@with_subject
def run(subject: Subject, output: Path | None, as_json: bool) -> None:
    """Run an operator or a model once."""
    from kernelbay.cli.results import Results
    from kernelbay.cli.tensors import write_arrays

    outputs = subject.run()
    if output:
        write_arrays(output, outputs)
    show(Results(outputs, output), as_json)


@click.command(epilog=SYNTAX)
@_save_pins
@with_subject
def explain(subject: Subject, as_json: bool) -> None:
    """Show which kernels would run, and why the others would not."""
    show(subject.explain(), as_json)


@click.command(epilog=SYNTAX)
@click.option("--trace", type=_FILE, help="Model: write a Chrome trace, which Perfetto opens.")
@with_subject
def profile(subject: Subject, as_json: bool) -> None:
    """Show where the time goes."""
    show(subject.profile(), as_json)


@click.command(epilog=SYNTAX)
@_budget
@_save_pins
@with_subject
def tune(subject: Subject, budget: float | None, as_json: bool) -> None:
    """Check and time every candidate, and store the winners."""
    with progress_bar("Tuning") as progress:
        report = subject.tune(budget, progress)
    show(report, as_json)


@click.command(epilog=SYNTAX)
@_budget
@with_subject
def bench(subject: Subject, budget: float | None, as_json: bool) -> None:
    """Time an operator's candidates, or a whole model. Nothing is stored."""
    with progress_bar("Timing") as progress:
        report = subject.bench(budget, progress)
    show(report, as_json)


@click.command(epilog=SYNTAX)
@click.option("--tolerance", type=click.FloatRange(0), help="Model: as a share of a tensor's largest value.")
@with_subject
def verify(subject: Subject, as_json: bool) -> None:
    """Compare what would run with the reference."""
    report, fault = subject.verify()
    show(report, as_json)
    if fault:
        raise KernelError(fault)


COMMANDS = (run, explain, profile, tune, bench, verify)
