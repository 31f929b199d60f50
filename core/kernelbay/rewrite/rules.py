"""A rule is a pattern, and a short function that says what to put in its place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from kernelbay.errors import KernelbayError, PluginError
from kernelbay.ops.op import Op
from kernelbay.ops.precision import strictest
from kernelbay.rewrite.patterns import Match, Pattern, matches, root_ops
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable

Approve: TypeAlias = Callable[[Sequence[Apply], Sequence[Apply]], bool]
"""This function decides whether the second applies may take the place of the first."""
Replacement: TypeAlias = Value | dict[Value, Value] | None

# Each rewrite copies the names of the model's nodes that it stands for. Without a limit, a chain that
# collapses one link at a time, such as thousands of reshapes, would take quadratic time.
_MOST_NODES = 256


class EmitValue(Protocol):
    """A rule calls this to apply an operator to values, numbers, lists or arrays."""

    def __call__(self, op: Op | str, /, *inputs: object) -> Value: ...


class Rule(NamedTuple):
    """A rewrite of a graph. The decorator `rule` makes one."""

    name: str
    pattern: Pattern
    replace: Callable[..., Replacement]


def rule(pattern: Pattern) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function `(emit, **captures)`, and name it after that function.

    The function returns the value that replaces the pattern's, or None to leave the graph alone. To replace
    other values too, it returns a dict from each old value to its new one. A replacement with another shape
    or dtype is dropped, and so is one in which `emit` raises, so a rule need not check broadcasting.
    """
    return lambda function: Rule(function.__name__, pattern, function)


def rewrite(tracer: Tracer, rules: Iterable[Rule], approve: Approve) -> None:
    """Let each rule sweep the graph once, in running order."""
    for current in rules:
        ops = root_ops(current.pattern)
        roots = [apply for apply in tracer.flow.applies if apply.op in ops]
        for root in sorted(roots, key=lambda apply: apply.position):
            if root in tracer.flow.applies:  # An earlier match may have absorbed it.
                _apply(tracer, current, root, approve)


def _apply(tracer: Tracer, current: Rule, root: Apply, approve: Approve) -> None:
    """Try the rule's matches at `root`, until one has been replaced."""
    for match in matches(current.pattern, root):
        if sum(len(apply.nodes) for apply in match.applies) > _MOST_NODES:
            continue
        tracer.position = root.position
        tracer.precision = _joint_precision(match.applies)
        tracer.added = []
        result = _proposal(tracer, current, root, match)
        if result is None or _reads_inner_value(tracer.added, match):
            tracer.flow.prune(tracer.added)
            continue
        replacements = result if isinstance(result, dict) else {root.outputs[0]: result}
        if replace(tracer, replacements, match.applies, approve):
            return


def _proposal(tracer: Tracer, current: Rule, root: Apply, match: Match) -> Replacement:
    try:
        return current.replace(tracer.emit, **match.captures)
    except (KernelbayError, Untraceable):
        return None
    except Exception as error:
        raise PluginError(
            f"rule {current.name!r} raised {type(error).__name__} at node {root.nodes[-1]!r}: {error}"
        ) from error


def _reads_inner_value(added: Sequence[Apply], match: Match) -> bool:
    """An operand that is itself part of the match, as in p + p, would be computed twice."""
    return any(value and value.producer in match.applies for apply in added for value in apply.inputs)


def replace(
    tracer: Tracer, replacements: Mapping[Value, Value | None], matched: list[Apply], approve: Approve
) -> bool:
    """Put in what the tracer has just added, or else take it out again. Return whether it was put in."""
    flow = tracer.flow
    fitting = {old: new for old, new in replacements.items() if isinstance(new, Value) and _fits(new, old)}
    producers = [old.producer for old in replacements if old.producer]
    old_applies = list(dict.fromkeys(matched + producers))
    precision = _joint_precision(old_applies)
    for apply in tracer.added:  # A rule may replace more than it matched, which is known only now.
        if apply.bound.precision != precision:
            apply.bound = apply.bound._replace(precision=precision)
    if len(fitting) < len(replacements) or not approve(old_applies, tracer.added):
        flow.prune(tracer.added)
        return False
    for old, new in fitting.items():
        new.name = new.name or old.name
        flow.substitute(old, new, except_for=tracer.added)
    _record_origin(tracer.added, old_applies, stem=next(iter(fitting)).name)
    flow.prune(old_applies + tracer.added)
    return True


def _joint_precision(applies: Sequence[Apply]) -> str:
    """The precision of a call that does the work of all these: the strictest that a product among them has.

    A bias or an activation has no say, so a product keeps its precision through any fusion.
    """
    products = [apply for apply in applies if apply.bound.definition.family == "product"]
    return strictest(apply.bound.precision for apply in products or applies)


def _fits(new: Value, old: Value) -> bool:
    return new is not old and new.dtype == old.dtype and new.shape == old.shape


def _record_origin(added: Sequence[Apply], old_applies: Sequence[Apply], stem: str) -> None:
    """Tell the new applies what they stand for, and name their values, for errors and reports."""
    nodes = tuple(dict.fromkeys(name for apply in old_applies for name in apply.nodes))
    for number, apply in enumerate(added):
        apply.nodes = nodes
        apply.replaced = tuple(old_applies) if len(added) == 1 else ()
        for value in apply.outputs:
            value.name = value.name or f"{stem}#{number}"
