"""The options that set up a command's runtime."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import click

from kernelbay._runtime import WEIGHT_TYPES, Runtime
from kernelbay.dispatch.fallback import POLICIES

Command: TypeAlias = Callable[..., None]


def with_runtime(command: Command) -> Command:
    """Add the arguments of `Runtime` as options, and pass the runtime first."""

    @click.option("--backends", metavar="NAME,...", help="Use only these, best first, and the reference.")
    @click.option("--threads", type=int, help="By default, the cores that this process may use.")
    @click.option("--device", default="cpu", metavar="NAME", help="Where to compute, such as cuda.")
    @click.option("--cache-dir", type=click.Path(file_okay=False), help="For compiled code and perf records.")
    @click.option(
        "--fallback", type=click.Choice(POLICIES), default="allow", help="Where only the reference can serve."
    )
    @click.option(
        "--weights", type=click.Choice(WEIGHT_TYPES), default="float32", help="Round a model's weights."
    )
    @wraps(command)
    def wrapper(backends: str | None, **options: Any) -> None:
        names = None if backends is None else backends.replace(",", " ").split()
        own = {name: options.pop(name) for name in ("threads", "device", "cache_dir", "fallback", "weights")}
        command(Runtime(names, **own), **options)

    return wrapper
