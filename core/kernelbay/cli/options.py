"""The options that set up a command's runtime."""

from collections.abc import Callable
from functools import wraps
from typing import TypeAlias

import click

from kernelbay._runtime import WEIGHT_TYPES, Runtime
from kernelbay.dispatch.fallback import POLICIES
from kernelbay.ops.precision import HIGHEST, PRECISION_NAMES

Command: TypeAlias = Callable[..., None]

level_option = click.option(
    "--level",
    "levels",
    multiple=True,
    metavar="LEVEL",
    help="Also compile for machines of this level, such as x86-64-v3 or aarch64.",
)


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
    @click.option(
        "--precision",
        type=click.Choice(PRECISION_NAMES),
        default=HIGHEST,
        help="high allows float16's error.",
    )
    @wraps(command)
    def wrapper(
        *,
        backends: str | None,
        threads: int | None,
        device: str,
        cache_dir: str | None,
        fallback: str,
        weights: str,
        precision: str,
        **other_options: object,
    ) -> None:
        runtime = Runtime(
            backends=None if backends is None else backends.replace(",", " ").split(),
            threads=threads,
            device=device,
            cache_dir=cache_dir,
            fallback=fallback,
            weights=weights,
            precision=precision,
        )
        command(runtime, **other_options)

    return wrapper
