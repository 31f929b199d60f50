"""Classification losses."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, index, operator
from kernelbay.tensors import FLOATS, Spec

_ATTRIBUTES = {
    "ignore_index": Attribute("int", None),
    "reduction": Attribute("str", "mean", ("mean", "sum", "none")),
}


def _loss(scores: Spec, labels: Spec, weights: Spec | None, reduction: str, names: tuple[str, str]) -> Spec:
    """Check a loss's inputs, and give its spec. `names` are those of the labels and the weights."""
    labels_name, weights_name = names
    if scores.ndim < 2:
        raise ShapeError("the first input needs a batch axis and a class axis")
    shape = (scores.shape[0], *scores.shape[2:])
    if labels.shape != shape:
        raise ShapeError(f"{labels_name} must have shape {list(shape)}")
    if weights and weights.shape != scores.shape[1:2]:
        raise ShapeError(f"{weights_name} must have shape [{scores.shape[1]}], one entry for each class")
    return Spec(shape if reduction == "none" else (), scores.dtype)


def _cases() -> Iterator[Case]:
    for reduction in ("mean", "sum", "none"):
        yield Case((3, 5), [4, 0, 2], reduction=reduction)
        yield Case((2, 3, 2), [[0, -100], [2, 1]], [0.5, 1, 2], reduction=reduction, ignore_index=-100)
    yield Case((1, 1), [0])
    yield Case((3, 4), [1, 3, 1], ignore_index=3)
    yield Case((0, 3), [], reduction="sum")


@operator(
    "NegativeLogLikelihoodLoss",
    [Input("input", FLOATS), index("target"), Input("weight", FLOATS, optional=True)],
    attributes=_ATTRIBUTES,
    family="reduction",
    cases=_cases,
)
def negative_log_likelihood(x: Spec, target: Spec, weight: Spec | None, *, reduction: str, **_: Any) -> Spec:
    """Minus the weighted entry of `input` [N, C, ...] for each target class. A mean is over the weights."""
    return _loss(x, target, weight, reduction, ("target", "weight"))


@operator(
    "SoftmaxCrossEntropyLoss",
    [Input("scores", FLOATS), index("labels"), Input("weights", FLOATS, optional=True)],
    attributes=_ATTRIBUTES,
    family="reduction",
    cases=lambda: [*_cases(), Case((2, 37), [36, 5], outputs=2)],
)
def softmax_cross_entropy(
    scores: Spec, labels: Spec, weights: Spec | None, *, reduction: str, **_: Any
) -> list[Spec]:
    """NegativeLogLikelihoodLoss of the scores' log-softmax over axis 1, and that log-softmax."""
    return [_loss(scores, labels, weights, reduction, ("labels", "weights")), scores]
