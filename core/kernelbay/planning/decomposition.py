"""An operator that has no kernel of its own joins the plan as the operators that define it."""

from collections.abc import Sequence

from kernelbay.errors import KernelbayError
from kernelbay.ops.call import output_keyword
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.rewrite.rules import replace
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable


def expand_decompositions(tracer: Tracer, policy: FusionPolicy) -> None:
    """Expand in running order. The operators that an expansion adds may be expanded in their turn."""
    pending = tracer.flow.in_order()[::-1]
    while pending:
        apply = pending.pop()
        if apply.bound.definition.decompose is None or apply not in tracer.flow.applies:
            continue
        if policy.is_pinned(apply) or policy.has_whole_kernel(apply):
            continue
        tracer.position = apply.position
        tracer.precision = apply.bound.precision
        tracer.added = []
        replacements = dict(zip(apply.outputs, _decomposed(tracer, apply)))
        if replace(tracer, replacements, [apply], approve=lambda old, new: True):
            pending += tracer.added[::-1]


def _decomposed(tracer: Tracer, apply: Apply) -> Sequence[Value | None]:
    """What is to replace each output. A None among them makes `replace` leave the operator as it is."""
    decompose = apply.bound.definition.decompose
    assert decompose is not None
    keywords = apply.attributes | output_keyword(decompose, len(apply.outputs))
    try:
        results = decompose(tracer.emit, *apply.inputs, **keywords)
    except (KernelbayError, Untraceable, TypeError, AttributeError):  # It needs real tensors.
        return [None]
    if not isinstance(results, tuple | list):
        results = [results]
    missing = len(apply.outputs) - len(results)
    return list(results) + [None] * missing
