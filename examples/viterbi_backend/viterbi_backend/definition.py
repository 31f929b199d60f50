"""What the operator means: its shapes, its test cases and its reference."""

import numpy as np

from kernelbay import Array, ShapeError, Spec
from kernelbay.ops import Case, Input, operator

SCORES = ("float32", "float64")


def reference(emissions: Array, transitions: Array) -> tuple[Array, Array]:
    batch, steps, _ = emissions.shape
    scores, came_from = emissions[:, 0], []
    for step in range(1, steps):
        paths = scores[:, :, None] + transitions
        came_from.append(paths.argmax(axis=1))
        scores = paths.max(axis=1) + emissions[:, step]
    tags = [scores.argmax(axis=1)]
    for previous in reversed(came_from):
        tags.append(previous[np.arange(batch), tags[-1]])
    return np.stack(tags[::-1], axis=1).astype(np.int64), scores.max(axis=1)


def cases() -> list[Case]:
    sizes = [(2, 6, 5), (1, 1, 4), (3, 7, 1), (0, 3, 2)]
    ties = Case(np.zeros((1, 4, 3)).tolist(), np.zeros((3, 3)).tolist())
    return [*(Case((batch, steps, tags), (tags, tags)) for batch, steps, tags in sizes), ties]


# The default family is "exact": a kernel has to add in the reference's order, or near ties would differ.
@operator(
    "Viterbi",
    [Input("emissions", SCORES), Input("transitions", SCORES)],
    domain="com.example",
    outputs=2,
    reference=reference,
    cases=cases,
    work=lambda call: 2 * call.input(0).size * call.input(0).shape[-1],
)
def viterbi(emissions: Spec, transitions: Spec) -> list[Spec]:
    """The best tags [batch, steps] of a linear-chain CRF, and their scores [batch].

    transitions[i, j] scores tag j after tag i. A tie goes to the lower tag, and NaN beats any number.
    """
    if emissions.ndim != 3 or 0 in emissions.shape[1:]:
        raise ShapeError("emissions must be [batch, steps, tags], with at least one step and one tag")
    batch, steps, tags = emissions.shape
    if transitions.shape != (tags, tags):
        raise ShapeError(f"transitions must be [{tags},{tags}]")
    return [Spec((batch, steps), np.dtype(np.int64)), Spec((batch,), emissions.dtype)]
