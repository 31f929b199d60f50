"""Rules: a pattern and a short function that says what to put in its place."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from kernelbay.errors import KernelbayError, PluginError
from kernelbay.rewrite.patterns import matches, root_ops
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable

Approve: TypeAlias = Callable[[Sequence[Apply], Sequence[Apply]], bool]
"""Whether the second applies may take the place of the first."""


class Rule(NamedTuple):
    name: str
    pattern: Any
    replace: Callable[..., Any]


def rule(pattern: Any) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule, named after a function `(emit, **captures)`.

    It returns the value that replaces the pattern's, or None to leave the graph alone. To replace other
    values too, it returns a dict from each old value to its new one. A replacement with another shape or
    dtype is dropped, and so is one in which `emit` raises, so a rule need not check what broadcasting does.
    """
    return lambda function: Rule(function.__name__, pattern, function)


def rewrite(tracer: Tracer, rules: Iterable[Rule], approve: Approve) -> None:
    """Each rule sweeps the graph once, in running order."""
    for found in rules:
        ops = root_ops(found.pattern)
        roots = [apply for apply in tracer.flow.applies if apply.op in ops]
        for root in sorted(roots, key=lambda apply: apply.position):
            if root in tracer.flow.applies:
                _apply(tracer, found, root, approve)


def _apply(tracer: Tracer, found: Rule, root: Apply, approve: Approve) -> None:
    for captures, matched in matches(found.pattern, root):
        tracer.position, tracer.added = root.position, []
        try:
            result = found.replace(tracer.emit, **captures)
        except (KernelbayError, Untraceable):
            result = None
        except Exception as error:
            raise PluginError(
                f"rule {found.name!r} raised {type(error).__name__} at node {root.nodes[-1]!r}: {error}"
            ) from error
        replacements = result if isinstance(result, dict) else {root.outputs[0]: result}
        # An operand that is itself part of the match, as in p + p, would be computed twice.
        if any(value and value.producer in matched for apply in tracer.added for value in apply.inputs):
            replacements = {root.outputs[0]: None}
        if replace(tracer, replacements, matched, approve):
            return


def replace(tracer: Tracer, replacements: dict[Value, Any], matched: list[Apply], approve: Approve) -> bool:
    """Put in what the tracer has just added, or else take it out again."""
    flow = tracer.flow
    fits = all(
        isinstance(new, Value) and new is not old and new.dtype == old.dtype and new.shape == old.shape
        for old, new in replacements.items()
    )
    old_applies = list(dict.fromkeys([*matched, *filter(None, (old.producer for old in replacements))]))
    if not fits or not approve(old_applies, tracer.added):
        flow.prune(tracer.added)
        return False
    nodes = tuple(dict.fromkeys(name for apply in old_applies for name in apply.nodes))
    for old, new in replacements.items():
        new.name = new.name or old.name
        flow.substitute(old, new, except_for=tracer.added)
    stem = next(iter(replacements)).name
    for number, apply in enumerate(tracer.added):
        apply.nodes, apply.replaced = nodes, tuple(old_applies) if len(tracer.added) == 1 else ()
        for value in apply.outputs:
            value.name = value.name or f"{stem}#{number}"
    flow.prune([*old_applies, *tracer.added])
    return True
