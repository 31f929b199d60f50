"""No silent slowness: why a call runs on the reference, and what the runtime was told to do about it."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from kernelbay.errors import KernelbayWarning, NoKernelError
from kernelbay.kernels.function import Decomposition

if TYPE_CHECKING:  # A new runtime imports this module, and a saved model starts without dispatching.
    from kernelbay.dispatch.choice import Choice

POLICIES = ("allow", "warn", "raise")


def fallback_reason(choice: Choice) -> str | None:
    """Why no other backend serves a call that runs on the reference. None if it does not run there."""
    if not choice.chosen.entry.is_reference:
        return None
    others = [f"{found.id}: {found.reason}" for found in choice.candidates if not found.entry.is_reference]
    return "; ".join(others) or f"no other backend has {choice.call.name} in {choice.call.dtype}"


def enforce_fallback_policy(policy: str, choice: Choice, node: str | None = None) -> None:
    """Warn or raise, as `policy` says, if the call falls back on the reference.

    What was asked for by name is no fallback, and a decomposition's members answer for themselves.
    """
    if policy == "allow" or choice.basis.is_asked_for:
        return
    reason = fallback_reason(choice)
    if reason is None or isinstance(choice.chosen.entry.kernel, Decomposition):
        return
    subject = f"{choice.call.name} (node {node!r})" if node else choice.call.name
    message = f"{subject}: runs on the reference: {reason}"
    if policy == "raise":
        raise NoKernelError(message)
    warnings.warn(message, KernelbayWarning, stacklevel=2)
