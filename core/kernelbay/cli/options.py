"""The options that set up a command's runtime."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

from kernelbay._runtime import Runtime

Command: TypeAlias = Callable[..., None]


def with_runtime(command: Command) -> Command:
    """Add the arguments of `Runtime` as options, and pass the runtime first."""

    @click.option("--backends", metavar="NAME,...", help="Use only these, best first, and the reference.")
    @click.option("--threads", type=int, help="By default, the cores that this process may use.")
    @click.option("--device", default="cpu", metavar="NAME", help="Where to compute, such as cuda.")
    @click.option("--cache-dir", type=click.Path(file_okay=False), help="For compiled code and perf records.")
    @wraps(command)
    def wrapper(
        backends: str | None, threads: int | None, device: str, cache_dir: Path | None, **others: Any
    ) -> None:
        names = None if backends is None else backends.replace(",", " ").split()
        command(Runtime(names, threads, cache_dir=cache_dir, device=device), **others)

    return wrapper
