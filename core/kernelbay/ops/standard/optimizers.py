"""One step of gradient descent, from ONNX's domain for training.

Each takes the learning rate R and the number of steps taken so far T. Then come the tensors to be optimised,
their gradients, and the optimiser's state for them, each as a run of the same length. The outputs are the new
tensors, and then the new state in the same order.
"""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError
from kernelbay.ops.definition import Attribute, Case, Input, Random, index, operator
from kernelbay.ops.shapes import broadcast, require_scalar
from kernelbay.tensors import Spec

_DOMAIN = "ai.onnx.preview.training"
_DTYPES = ("float32", "float64")
_INPUTS = [
    index("R", _DTYPES),
    index("T", ("int64",)),
    Input("inputs", _DTYPES, variadic=True),
]


def _updated(rate: Spec, steps: Spec, tensors: tuple[Spec, ...], *, kinds_of_state: int) -> list[Spec]:
    require_scalar(rate, "R")
    require_scalar(steps, "T")
    runs = 2 + kinds_of_state
    count, rest = divmod(len(tensors), runs)
    if rest:
        raise ArgumentError(f"takes {runs} tensors for each one that it optimises, got {len(tensors)} in all")
    outputs = []
    for position in range(count):
        x, *others = tensors[position::count]
        outputs.append(Spec(broadcast(x.shape, *(other.shape for other in others)), x.dtype))
    return outputs * (1 + kinds_of_state)


def _cases(kinds_of_state: int, *settings: dict[str, Any]) -> Iterator[Case]:
    for attributes in settings:
        for steps, shapes in ((0, [(5,)]), (3, [(2, 9), (), (0, 3)])):
            state = [Random(shape, 0.5, 2) for shape in shapes] * kinds_of_state
            yield Case(0.125, steps, *shapes, *shapes, *state, **attributes)


@operator(
    "Adagrad",
    _INPUTS,
    domain=_DOMAIN,
    attributes={
        "decay_factor": Attribute("float", 0.0),
        "epsilon": Attribute("float", 1e-6),
        "norm_coefficient": Attribute("float", 0.0),
    },
    outputs=None,
    family="reduction",
    cases=lambda: _cases(1, {}, {"decay_factor": 0.1, "norm_coefficient": 0.01}),
)
def adagrad(rate: Spec, steps: Spec, *tensors: Spec, **_: float) -> list[Spec]:
    """A step of Adagrad, whose state is the sum of the squared gradients."""
    return _updated(rate, steps, tensors, kinds_of_state=1)


@operator(
    "Adam",
    _INPUTS,
    domain=_DOMAIN,
    attributes={
        # ONNX's attributes are float32, and 1 - beta shows the difference from 0.999.
        "alpha": Attribute("float", 0.8999999761581421),
        "beta": Attribute("float", 0.9990000128746033),
        "epsilon": Attribute("float", 1e-6),
        "norm_coefficient": Attribute("float", 0.0),
        "norm_coefficient_post": Attribute("float", 0.0),
    },
    outputs=None,
    family="reduction",
    cases=lambda: _cases(2, {}, {"alpha": 0.5, "norm_coefficient": 0.01, "norm_coefficient_post": 0.02}),
)
def adam(rate: Spec, steps: Spec, *tensors: Spec, **_: float) -> list[Spec]:
    """A step of Adam, whose state is a moving average of the gradients and one of their squares."""
    return _updated(rate, steps, tensors, kinds_of_state=2)


_MOMENTUM_SETTING = {"alpha": 0.9, "beta": 0.5, "norm_coefficient": 0.01}


@operator(
    "Momentum",
    _INPUTS,
    domain=_DOMAIN,
    attributes={
        "alpha": Attribute("float"),
        "beta": Attribute("float"),
        "mode": Attribute("str", choices=("standard", "nesterov")),
        "norm_coefficient": Attribute("float"),
    },
    outputs=None,
    family="reduction",
    cases=lambda: _cases(
        1, {**_MOMENTUM_SETTING, "mode": "standard"}, {**_MOMENTUM_SETTING, "mode": "nesterov"}
    ),
)
def momentum(rate: Spec, steps: Spec, *tensors: Spec, **_: float | str) -> list[Spec]:
    """A step of gradient descent with momentum, which is its state."""
    return _updated(rate, steps, tensors, kinds_of_state=1)
