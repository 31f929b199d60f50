"""ONNX Runtime as a backend of Kernelbay, which takes groups of a model's nodes.

Every program that uses Kernelbay imports this module. So it imports ONNX Runtime only when it is asked about
a node, which happens in a tuning, and for a model that needs it.
"""

import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kernelbay

if TYPE_CHECKING:
    from kernelbay.subgraphs import Group, Known, Node


class OnnxRuntimeCompiler(kernelbay.GroupCompiler):
    """Makes each group a session on ONNX Runtime's CPU provider."""

    name = "session"
    preferred = False  # Kernelbay's own kernels are the faster for most models.

    def declines(self, node: "Node", known: "Known") -> str | None:
        from kernelbay_onnxruntime.operators import why_unsupported

        return why_unsupported(node.op)

    def compile(self, group: "Group", context: kernelbay.Context) -> Callable[..., list[Any]]:
        from kernelbay_onnxruntime.session import Session

        return Session(group, context.threads).run


@kernelbay.hookimpl
def kernelbay_group_compilers() -> list[kernelbay.GroupCompiler]:
    return [OnnxRuntimeCompiler()]


@kernelbay.hookimpl
def kernelbay_fingerprint() -> str:
    """ONNX Runtime's version, read from its source, since importing it or its metadata would slow a start."""
    spec = find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise kernelbay.BackendUnavailable("the package onnxruntime is not installed")
    version = re.search(rb'__version__ = "(.+)"', Path(spec.origin).read_bytes())
    return version[1].decode() if version else ""
