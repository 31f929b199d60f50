"""For those who write a backend: `new` and `check`."""

from pathlib import Path

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import with_runtime
from kernelbay.cli.output import Answer, counted, json_option, paragraphs, show, table, with_progress
from kernelbay.errors import ArgumentError


@click.command()
@click.argument("name")
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option(
    "--template",
    type=click.Choice(["numpy", "simd", "c"]),
    default="numpy",
    show_default=True,
    help="What its kernel is written in: NumPy, the numba backend's SIMD layer, or C.",
)
@json_option
def new(name: str, folder: Path | None, template: str, as_json: bool) -> None:
    """Write a backend package that installs and passes its tests, in FOLDER or else in ./NAME."""
    from shlex import quote

    from kernelbay.scaffold import write_package

    folder = folder or Path(name)
    files = write_package(name, folder, template)
    steps = [f"cd {quote(str(folder))}", "pip install -e '.[test]'", "pytest"]
    lines = ["Wrote", *(f"  {file}" for file in files), "Next", *(f"  {step}" for step in steps)]
    text = "\n".join(lines)
    show(Answer(text, {"backend": name, "files": files}), as_json)


@click.command()
@click.argument("backend")
@click.option("--op", "ops", multiple=True, metavar="NAME", help="Only this operator; gemm for delegates.")
@click.option("--dtype", "dtypes", multiple=True, metavar="NAME", help="Only this dtype.")
@click.option("--largest", type=click.IntRange(1), metavar="COUNT", help="The most elements in a tensor.")
@json_option
@with_runtime
def check(
    runtime: Runtime,
    backend: str,
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    largest: int | None,
    as_json: bool,
) -> None:
    """Test every kernel of a backend against the reference, with fall-back off."""
    from kernelbay.tables import printable
    from kernelbay.testing import LARGEST, checks

    wanted = checks(
        backend, runtime=runtime, largest=largest or LARGEST, ops=ops or None, dtypes=dtypes or None
    )
    if not wanted:
        narrowed = " of that kind" if ops or dtypes else ""
        raise ArgumentError(f"backend {backend!r} has nothing to check{narrowed}")
    reports = [kernel_check.report() for kernel_check in with_progress("Checking", wanted)]

    rows = [
        {
            "kernel": report.id,
            "passed": report.passed,
            "not tried": report.not_tried,
            "result": "FAILED" if report.failures else "ok",
        }
        for report in reports
    ]
    sections = [table("", rows)]
    for report in reports:
        for failure in report.failures:
            sections.append("\n".join(printable(line) for line in str(failure).split("\n")))
    show(Answer(paragraphs(sections), [report.as_json() for report in reports]), as_json)

    failed = [report for report in reports if report.failures]
    if failed:
        raise click.ClickException(f"{len(failed)} of {counted(len(reports), 'kernel')} failed")


COMMANDS = (check, new)
