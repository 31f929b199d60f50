"""What a command works on: an operator with its tensors, or a model with its feeds."""

import os
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from kernelbay._runtime import Runtime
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
_FOR_OPERATORS = {"constants": "--constant", "backend": "--backend", "kernel": "--kernel"}
_FOR_MODELS = {"shapes": "--shape", "disable": "--disable", "pins": "--pins"}
_FOR_MODELS |= {"save_pins": "--save-pins", "trace": "--trace", "tolerance": "--tolerance"}


def is_model(name: str, by_slash: bool = True) -> bool:
    """An operator's name is no path, so a file without a suffix is written as ./Add."""
    has_folder = by_slash and bool(os.path.dirname(name))
    return has_folder or name.lower().endswith(".onnx") or ("." in name and os.path.isfile(name))


def model_options(command: Command) -> Command:
    shape = "Model: an input's shape, or a dynamic size by its label."
    for option in [
        click.option("--pins", type=click.Path(dir_okay=False), help="Model: use the kernels in this file."),
        click.option("--disable", multiple=True, metavar="RULE", help="Model: switch off a rewrite rule."),
        click.option("--shape", "shapes", multiple=True, metavar="NAME=SHAPE", help=shape),
    ]:
        command = option(command)
    return command


def with_subject(command: Command) -> Command:
    """Add the arguments and options that name a subject, and pass it first."""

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
        kind: type[Subject]
        if is_model(name):
            from kernelbay.cli.model import ModelSubject

            _refuse(options, _FOR_OPERATORS, "an operator; a model takes --backends or --pins")
            kind, own = ModelSubject, _FOR_MODELS
        else:
            from kernelbay.cli.operator import OperatorSubject

            _refuse(options, _FOR_MODELS, f"a model, and {name!r} is no model's path")
            kind, own = OperatorSubject, _FOR_OPERATORS
        subject = kind(runtime, name, inputs, **{key: options[key] for key in own if key in options})
        taken = _FOR_OPERATORS | _FOR_MODELS
        command(subject, **{key: value for key, value in options.items() if key not in taken})

    return wrapper


def _refuse(options: dict[str, Any], others: dict[str, str], meant_for: str) -> None:
    for key, flag in others.items():
        if options.get(key) not in (None, ()):
            raise ArgumentError(f"{flag} is for {meant_for}")
