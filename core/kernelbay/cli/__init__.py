"""The command line.

`listing`, `running`, `warming`, `saving`, `quantizing`, `records` and `authoring` hold the commands. A
command imports what is heavy only when it runs, so that `--help` is quick.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from kernelbay.cli import authoring, listing, quantizing, records, running, saving, warming
from kernelbay.errors import KernelbayError
from kernelbay.progress import showing_compilation
from kernelbay.version import __version__


def _one_line(message: object) -> str:
    from kernelbay.tables import printable

    return printable(" ".join(str(message).split()))


def _show_warning(message: object, *details: Any, **named_details: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


@contextmanager
def _one_line_failures() -> Iterator[None]:
    """Turn the errors that a user can cause into one line on standard error, without a traceback."""
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise  # click shows the help for the first, and ends quietly on the second.
    except click.UsageError as error:  # The new error has no context, so it prints no usage.
        raise click.UsageError(_one_line(error.format_message())) from error
    except (KernelbayError, OSError, MemoryError) as error:
        raise click.ClickException(_one_line(error) or type(error).__name__) from error


class _Main(click.Group):
    """The top-level command, which gives every other the same errors, warnings and progress."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order in which they were given, and not alphabetically."""
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _one_line_failures():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_failures(), showing_compilation(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return super().invoke(ctx)


@click.group(
    "kernelbay",
    cls=_Main,
    commands=[
        *listing.COMMANDS,
        *running.COMMANDS,
        warming.warm,
        saving.save,
        quantizing.quantize,
        records.records,
        *authoring.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="kernelbay")
def main() -> None:
    """Run, explain and tune tensor operators and ONNX models."""
