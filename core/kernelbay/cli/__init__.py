"""The command line. A command imports what is heavy only when it runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from kernelbay.cli import authoring, listing, records, running, warming
from kernelbay.errors import KernelbayError
from kernelbay.progress import showing_compilation
from kernelbay.version import __version__


def _one_line(message: object) -> str:
    from kernelbay.tables import printable

    return printable(" ".join(str(message).split()))


@contextmanager
def _one_line_failures() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:  # without a context, it prints no usage
        raise click.UsageError(_one_line(error.format_message())) from error
    except (KernelbayError, OSError, MemoryError) as error:
        raise click.ClickException(_one_line(error) or type(error).__name__) from error


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _one_line_failures():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_failures(), showing_compilation(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {_one_line(message)}", err=True)
            return super().invoke(ctx)


@click.group(
    "kernelbay",
    cls=_Main,
    commands=[*listing.COMMANDS, *running.COMMANDS, warming.warm, records.records, *authoring.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="kernelbay")
def main() -> None:
    """Run, explain and tune tensor operators and ONNX models."""
