"""Recurrent layers: RNN, GRU and LSTM."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, index, operator
from kernelbay.tensors import FLOATS, Spec

_ACTIVATIONS = (
    "Relu",
    "Tanh",
    "Sigmoid",
    "Affine",
    "LeakyRelu",
    "ThresholdedRelu",
    "ScaledTanh",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
)
# The defaults spelled out, and the same in other places, for one direction and for two.
_ACTIVATION_LISTS = (
    ("Tanh",),
    ("Relu",),
    ("Sigmoid", "Tanh"),
    ("Tanh", "Sigmoid"),
    ("Sigmoid", "Tanh", "Tanh"),
    ("Sigmoid", "Tanh", "Sigmoid"),
    ("Sigmoid", "Tanh", "Tanh", "Sigmoid"),
    ("Sigmoid", "Tanh", "Tanh", "Tanh", "Sigmoid", "Sigmoid"),
)
_ATTRIBUTES = {
    "activation_alpha": Attribute("floats", None),
    "activation_beta": Attribute("floats", None),
    "activations": Attribute("strs", None, examples=_ACTIVATION_LISTS),
    "clip": Attribute("float", None),
    "direction": Attribute("str", "forward", ("forward", "reverse", "bidirectional")),
    "hidden_size": Attribute("int", None),
    "layout": flag(0),
}
_INPUTS = [
    Input("X", FLOATS),
    Input("W", FLOATS),
    Input("R", FLOATS),
    Input("B", FLOATS, optional=True),
    index("sequence_lens", ("int32",), optional=True),
    Input("initial_h", FLOATS, optional=True),
]
_LSTM_INPUTS = [*_INPUTS, Input("initial_c", FLOATS, optional=True), Input("P", FLOATS, optional=True)]


def _check_activations(names: tuple[str, ...] | None, each: int, directions: int) -> None:
    # RNN's default lists two, whatever the direction.
    if names and len(names) not in (each * directions, 2 * each):
        raise ArgumentError(f"activations takes {each} for each direction, got {list(names)}")
    for name in names or ():
        if name.lower() not in map(str.lower, _ACTIVATIONS):
            raise ArgumentError(f"activations takes {', '.join(_ACTIVATIONS)}, got {name!r}")


def _layer(
    inputs: tuple[Any, ...], attributes: Mapping[str, Any], *, gates: int, activations: int
) -> tuple[Spec, Spec]:
    """Check a layer, and give the specs of its sequence of outputs and of one state."""
    x = inputs[0]
    r = inputs[2]
    if x.ndim != 3 or r.ndim != 3:
        raise ShapeError("X, W and R need three axes each")
    batch_first = attributes["layout"]
    directions = 2 if attributes["direction"] == "bidirectional" else 1
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    hidden = r.shape[2]
    if attributes["hidden_size"] is not None and attributes["hidden_size"] != hidden:
        raise ShapeError(f"hidden_size {attributes['hidden_size']} differs from R's last axis")
    if attributes["clip"] is not None and not attributes["clip"] > 0:
        raise ArgumentError(f"clip must be positive, got {attributes['clip']}")
    _check_activations(attributes["activations"], activations, directions)
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    shapes = {
        "X": x.shape,
        "W": (directions, gates * hidden, x.shape[2]),
        "R": (directions, gates * hidden, hidden),
        "B": (directions, 2 * gates * hidden),
        "sequence_lens": (batch,),
        "initial_h": state,
        "initial_c": state,
        "P": (directions, 3 * hidden),
    }
    for formal, given in zip(_LSTM_INPUTS, inputs):
        shape = shapes[formal.name]
        if given and given.shape != shape:
            raise ShapeError(
                f"{formal.name} must have shape {list(shape)} for direction {attributes['direction']!r} "
                f"and a hidden_size of {hidden}"
            )
    sequence = (batch, steps, directions, hidden) if batch_first else (steps, *state)
    return Spec(sequence, x.dtype), Spec(state, x.dtype)


def _case(gates: int, steps: int, batch: int, width: int, hidden: int, *more: Any, **options: Any) -> Case:
    """A layer's case, with `more` as its inputs after X, W and R."""
    directions = 2 if options.get("direction") == "bidirectional" else 1
    x = (batch, steps, width) if options.get("layout") else (steps, batch, width)
    rows = (directions, gates * hidden)
    options = {"outputs": 3 if gates == 4 else 2, "hidden_size": hidden} | options
    # With larger recurrent weights a wide layer is chaotic, and rounding errors grow at every step.
    recurrent_weights = Random((*rows, hidden), -0.2, 0.2)
    return Case(x, (*rows, width), recurrent_weights, *more, **options)


def _cases(gates: int, activations: list[str], **options: Any) -> Iterator[Case]:
    bias = 2 * gates * 5
    yield _case(gates, 1, 1, 1, 1, **options)
    yield _case(gates, 3, 7, 19, 17, (1, 2 * gates * 17), outputs=1, **options)
    yield _case(gates, 4, 3, 2, 5, (1, bias), None, (1, 3, 5), direction="reverse", **options)
    yield _case(gates, 4, 3, 2, 5, (2, bias), [4, 1, 3], (2, 3, 5), direction="bidirectional", **options)
    yield _case(gates, 4, 3, 2, 5, (2, bias), None, (3, 2, 5), direction="bidirectional", layout=1, **options)
    yield _case(gates, 3, 2, 4, 5, (1, bias), [2, 0], (1, 2, 5), clip=0.5, **options)
    scaled = {"activations": activations, "activation_alpha": [0.25], "activation_beta": [0.5]}
    yield _case(gates, 3, 2, 4, 5, **scaled, **options)
    yield _case(gates, 3, 0, 4, 5, **options)


def _lstm_cases() -> Iterator[Case]:
    yield from _cases(4, ["HardSigmoid", "Softsign", "Relu"])
    state = (2, 3, 5)
    yield _case(4, 4, 3, 2, 5, (2, 40), [2, 4, 3], state, state, (2, 15), direction="bidirectional")
    yield _case(4, 4, 3, 2, 5, (1, 40), None, None, (1, 3, 5), input_forget=1)
    yield _case(4, 6, 3, 2, 5, (1, 40), None, None, (1, 3, 5), (1, 15), clip=0.25)


def _work(call: Call) -> int:
    steps, batch, _ = call.input(0).shape
    return 2 * steps * batch * (call.input(1).size + call.input(2).size)


@operator(
    "RNN",
    _INPUTS,
    attributes=_ATTRIBUTES,
    family="product",
    cases=lambda: _cases(1, ["HardSigmoid"]),
    work=_work,
)
def rnn(*inputs: Spec | None, **attributes: Any) -> list[Spec]:
    """A plain recurrent layer: every step's hidden state, and the last."""
    return list(_layer(inputs, attributes, gates=1, activations=1))


@operator(
    "GRU",
    _INPUTS,
    attributes={**_ATTRIBUTES, "linear_before_reset": Attribute("int", 0)},
    family="product",
    cases=lambda: [
        case for order in (0, 1) for case in _cases(3, ["HardSigmoid", "Softsign"], linear_before_reset=order)
    ],
    work=_work,
)
def gru(*inputs: Spec | None, **attributes: Any) -> list[Spec]:
    """A gated recurrent layer, with gates in the order z, r, h: every step's hidden state, and the last."""
    return list(_layer(inputs, attributes, gates=3, activations=2))


@operator(
    "LSTM",
    _LSTM_INPUTS,
    attributes={**_ATTRIBUTES, "input_forget": flag(0)},
    family="product",
    cases=_lstm_cases,
    work=_work,
)
def lstm(*inputs: Spec | None, **attributes: Any) -> list[Spec]:
    """An LSTM layer, with gates in the order i, o, f, c: every hidden state, the last, and the last cell."""
    sequence, state = _layer(inputs, attributes, gates=4, activations=3)
    return [sequence, state, state]
