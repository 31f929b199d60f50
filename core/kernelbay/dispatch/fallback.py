"""No silent slowness: why a call runs on the reference, and what the runtime was told to do about it."""

import warnings

from kernelbay.dispatch.choice import Choice
from kernelbay.errors import KernelbayWarning, NoKernelError
from kernelbay.kernels.function import Decomposition
from kernelbay.plugins.backend import REFERENCE

POLICIES = ("allow", "warn", "raise")


def fallback_reason(choice: Choice) -> str | None:
    if choice.chosen.backend != REFERENCE:
        return None
    others = [f"{found.id}: {found.reason}" for found in choice.candidates if found.backend != REFERENCE]
    return "; ".join(others) or f"no other backend has {choice.call.name} in {choice.call.dtype}"


def police(policy: str, choice: Choice, node: str | None = None) -> None:
    """What was asked for by name is no fallback, and a decomposition's members answer for themselves."""
    if policy == "allow" or choice.source.startswith("asked"):
        return
    if (reason := fallback_reason(choice)) and not isinstance(choice.chosen.entry.kernel, Decomposition):
        message = f"{choice.call.name}{f' (node {node!r})' if node else ''}: runs on the reference: {reason}"
        if policy == "raise":
            raise NoKernelError(message)
        warnings.warn(message, KernelbayWarning, stacklevel=2)
