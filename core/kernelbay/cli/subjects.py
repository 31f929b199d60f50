"""A command's subject: an operator with its tensors, or a model with its feeds.

Both kinds have a method for each command in `running`, so those commands need not tell them apart.
"""

import os
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from kernelbay._runtime import Runtime
from kernelbay.cli.loading import SAVED_SUFFIX
from kernelbay.cli.options import Command, with_runtime
from kernelbay.cli.output import json_option
from kernelbay.errors import ArgumentError

if TYPE_CHECKING:
    from kernelbay.cli.model import ModelSubject
    from kernelbay.cli.operator import OperatorSubject

Subject: TypeAlias = "OperatorSubject | ModelSubject"

SYNTAX = """\b
An operator takes its tensors in order, and attributes by name:
  MatMul 128x384 384x1536          random float32 data
  Gather table.npy 'int64[8]'      a file, and a dtype with a shape
  Clip '[1.5,-3]' - 1              values, and "-" for an absent input
  Softmax 4x10 axis=0 opset=11

\b
A model takes its inputs by name:
  model.onnx feeds.npz
  model.onnx pixels=cat.npy 'scale=[0.5]'
  model.onnx --shape input_ids=1x128 --shape batch=4     made-up inputs
"""

# The options that only one kind of subject takes, by their parameters' names.
_OPERATOR_OPTIONS = {"constants": "--constant", "backend": "--backend", "kernel": "--kernel"}
_MODEL_OPTIONS = {
    "shapes": "--shape",
    "disable": "--disable",
    "pins": "--pins",
    "save_pins": "--save-pins",
    "trace": "--trace",
    "tolerance": "--tolerance",
}


def is_model_file(name: str) -> bool:
    """Whether the name ends in .onnx or .kbay, or has another suffix and is that of an existing file."""
    return name.lower().endswith((".onnx", SAVED_SUFFIX)) or ("." in name and os.path.isfile(name))


def is_model(name: str) -> bool:
    """Whether a subject is a model. A model's file without a suffix is named with a folder, as ./Add is."""
    return is_model_file(name) or os.path.dirname(name) != ""


def model_options(command: Command) -> Command:
    """Add the options for loading a model and making up its inputs."""
    shape = click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=SHAPE",
        help="Model: an input's shape, or a dynamic size by its label.",
    )
    disable = click.option(
        "--disable", multiple=True, metavar="RULE", help="Model: switch off a rewrite rule."
    )
    pins = click.option(
        "--pins", type=click.Path(dir_okay=False), help="Model: use the kernels in this file."
    )
    return shape(disable(pins(command)))


def with_subject(command: Command) -> Command:
    """Add the arguments and options that name a subject, and pass that subject first."""

    @click.argument("name", metavar="OPERATOR|MODEL")
    @click.argument("inputs", nargs=-1)
    @model_options
    @click.option("--constant", "constants", type=int, multiple=True, help="Operator: an input's position.")
    @click.option("--backend", metavar="NAME", help="Operator: run on this backend, or fail.")
    @click.option("--kernel", metavar="ID", help="Operator: run on this kernel, or fail.")
    @json_option
    @with_runtime
    @wraps(command)
    def wrapper(runtime: Runtime, name: str, inputs: tuple[str, ...], **options: Any) -> None:
        for_operator = {key: options.pop(key) for key in _OPERATOR_OPTIONS}
        for_model = {key: options.pop(key) for key in _MODEL_OPTIONS if key in options}
        if is_model(name):
            from kernelbay.cli.model import ModelSubject

            if flag := _first_given(for_operator, _OPERATOR_OPTIONS):
                raise ArgumentError(f"{flag} is for an operator; a model takes --backends or --pins")
            command(ModelSubject(runtime, name, inputs, **for_model), **options)
        else:
            from kernelbay.cli.operator import OperatorSubject

            if flag := _first_given(for_model, _MODEL_OPTIONS):
                raise ArgumentError(f"{flag} is for a model, and {name!r} is no model's path")
            command(OperatorSubject(runtime, name, inputs, **for_operator), **options)

    return wrapper


def _first_given(values: dict[str, object], flags: dict[str, str]) -> str | None:
    """The flag of the first option that the user gave. click passes None or () for the others."""
    return next((flags[key] for key, value in values.items() if value not in (None, ())), None)
