"""What a command works on: an operator with its tensors, or a model with its feeds."""

import os
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.options import Command, with_runtime
from kernelbay.cli.output import json_option

if TYPE_CHECKING:
    from kernelbay.cli.operator import OperatorSubject

Subject: TypeAlias = "OperatorSubject"

SYNTAX = """\b
An operator takes its tensors in order, and attributes by name:
  MatMul 128x384 384x1536          random float32 data
  Gather table.npy 'int64[8]'      a file, and a dtype with a shape
  Clip '[1.5,-3]' - 1              values, and "-" for an absent input
  Softmax 4x10 axis=0 opset=11
"""


def is_model(name: str, by_slash: bool = True) -> bool:
    """An operator's name is no path, so a file without a suffix is written as ./Add."""
    has_folder = by_slash and bool(os.path.dirname(name))
    return has_folder or name.lower().endswith(".onnx") or ("." in name and os.path.isfile(name))


def with_subject(command: Command) -> Command:
    """Add the arguments and options that name a subject, and pass it first."""

    @click.argument("name", metavar="OPERATOR|MODEL")
    @click.argument("inputs", nargs=-1)
    @click.option("--constant", "constants", type=int, multiple=True, help="Operator: an input's position.")
    @click.option("--backend", metavar="NAME", help="Operator: run on this backend, or fail.")
    @click.option("--kernel", metavar="ID", help="Operator: run on this kernel, or fail.")
    @json_option
    @with_runtime
    @wraps(command)
    def wrapper(runtime: Runtime, name: str, inputs: tuple[str, ...], **options: Any) -> None:
        from kernelbay.cli.operator import OperatorSubject

        for_operator = {key: options.pop(key) for key in ("constants", "backend", "kernel")}
        command(OperatorSubject(runtime, name, inputs, **for_operator), **options)

    return wrapper
