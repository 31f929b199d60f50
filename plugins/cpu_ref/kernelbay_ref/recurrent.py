"""Recurrent layers. Each is one step's equations; `_unroll` carries them along the sequence."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference

Activation = Callable[[Array], Array]
Step = Callable[..., Sequence[Array]]
"""`step(direction, x · Wᵀ + Wb, Rb, activations, *state)` gives the next state, hidden first."""

# Each function, with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: np.where(x < alpha, 0, x), (1.0,)),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
}


def _activations(defaults: list[str], attributes: Mapping[str, Any]) -> list[list[Activation]]:
    """Each direction's functions. Alphas and betas go, in order, to those that take them."""
    parameters = [iter(attributes[name] or ()) for name in ("activation_alpha", "activation_beta")]
    functions: list[Activation] = []
    for name in attributes["activations"] or defaults * 2:
        function, usual = _ACTIVATIONS[name.lower()]
        functions.append(partial(function, *[next(given, value) for given, value in zip(parameters, usual)]))
    return [functions[: len(defaults)], functions[len(defaults) :]]


def _clipper(limit: float | None) -> Activation:
    return (lambda x: x) if limit is None else (lambda x: np.clip(x, -limit, limit))


def _unroll(
    step: Step,
    defaults: list[str],
    inputs: tuple[Array, Array, Array, Array | None, Array | None],
    initial: list[Array | None],
    attributes: Mapping[str, Any],
) -> list[Array]:
    x, w, r, bias, lengths = inputs
    if attributes["layout"]:
        x, initial = x.swapaxes(0, 1), [None if state is None else state.swapaxes(0, 1) for state in initial]
    (steps, batch, _), (directions, rows, hidden) = x.shape, r.shape
    bias = np.zeros((directions, 2 * rows), x.dtype) if bias is None else bias
    lengths = np.full(batch, steps) if lengths is None else lengths
    check_indices("sequence_lens", lengths, steps + 1)
    y = np.zeros((steps, directions, batch, hidden), x.dtype)
    states = np.array([np.zeros(y.shape[1:], x.dtype) if state is None else state for state in initial])
    for direction, activations in zip(range(directions), _activations(defaults, attributes)):
        projected = np.tensordot(x, w[direction], (2, 1)) + bias[direction, :rows]
        backwards = direction == 1 or attributes["direction"] == "reverse"
        state = states[:, direction]
        for time in reversed(range(steps)) if backwards else range(steps):
            live = (time < lengths)[:, None]
            stepped = step(direction, projected[time], bias[direction, rows:], activations, *state)
            np.copyto(state, stepped, where=live)
            np.copyto(y[time, direction], stepped[0], where=live)
    states[:, :, lengths == 0] = 0  # an empty sequence has no last state
    return [y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)] if attributes["layout"] else [y, *states]


@reference("RNN")
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    h0: Array | None,
    **attributes: Any,
) -> list[Array]:
    clip = _clipper(attributes["clip"])

    def step(direction: int, xw: Array, rb: Array, activations: list[Activation], h: Array) -> list[Array]:
        return [activations[0](clip(xw + h @ r[direction].T + rb))]

    return _unroll(step, ["Tanh"], (x, w, r, bias, lengths), [h0], attributes)


@reference("GRU")
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    h0: Array | None,
    **attributes: Any,
) -> list[Array]:
    clip, gates = _clipper(attributes["clip"]), 2 * r.shape[2]

    def step(direction: int, xw: Array, rb: Array, activations: list[Activation], h: Array) -> list[Array]:
        f, g = activations
        r_gates, r_hidden = r[direction, :gates].T, r[direction, gates:].T
        update, reset = np.split(f(clip(xw[:, :gates] + h @ r_gates + rb[:gates])), 2, axis=1)
        if attributes["linear_before_reset"]:
            recurrence = reset * (h @ r_hidden + rb[gates:])
        else:
            recurrence = (reset * h) @ r_hidden + rb[gates:]
        return [(1 - update) * g(clip(xw[:, gates:] + recurrence)) + update * h]

    return _unroll(step, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [h0], attributes)


@reference("LSTM")
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    h0: Array | None,
    c0: Array | None,
    peepholes: Array | None,
    **attributes: Any,
) -> list[Array]:
    clip = _clipper(attributes["clip"])

    def peep(direction: int, gate: int, cell: Array) -> Any:
        return 0 if peepholes is None else np.split(peepholes[direction], 3)[gate] * cell

    def step(
        direction: int, xw: Array, rb: Array, activations: list[Activation], h: Array, c: Array
    ) -> list[Array]:
        f, g, squash = activations
        to_input, to_output, to_forget, to_cell = np.split(xw + h @ r[direction].T + rb, 4, axis=1)
        admit = f(clip(to_input + peep(direction, 0, c)))
        keep = 1 - admit if attributes["input_forget"] else f(clip(to_forget + peep(direction, 2, c)))
        c = keep * c + admit * g(clip(to_cell))
        return [f(clip(to_output + peep(direction, 1, c))) * squash(c), c]

    return _unroll(step, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [h0, c0], attributes)
