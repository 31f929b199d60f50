"""Recurrent layers. Each is one step's equations; `_unroll` carries them along the sequence."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference

Activation = Callable[[Array], Array]
Step = Callable[..., Sequence[Array]]
"""`step(direction, x · Wᵀ + Wb, Rb, activations, *state)` gives the next state, hidden first."""


class _Function(NamedTuple):
    compute: Callable[..., Array]
    defaults: dict[str, float]
    """These are the parameters that it takes, alpha and perhaps beta."""


_FUNCTIONS = {
    "relu": _Function(lambda x: np.maximum(x, 0), {}),
    "tanh": _Function(np.tanh, {}),
    "sigmoid": _Function(lambda x: 1 / (1 + np.exp(-x)), {}),
    "affine": _Function(lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": _Function(lambda x, alpha: np.where(x < 0, alpha * x, x), {"alpha": 0.01}),
    "thresholdedrelu": _Function(lambda x, alpha: np.where(x < alpha, 0, x), {"alpha": 1.0}),
    "scaledtanh": _Function(lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": _Function(
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}
    ),
    "elu": _Function(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), {"alpha": 1.0}),
    "softsign": _Function(lambda x: x / (1 + np.abs(x)), {}),
    "softplus": _Function(lambda x: np.logaddexp(x, 0), {}),
}


def _activations(usual: list[str], attributes: Mapping[str, Any]) -> list[list[Activation]]:
    """List each direction's functions. The alphas and betas go, in order, to those that take them."""
    given = {name: iter(attributes[f"activation_{name}"] or ()) for name in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in attributes["activations"] or usual * 2:
        function = _FUNCTIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in function.defaults.items()}
        functions.append(partial(function.compute, **parameters))
    return [functions[: len(usual)], functions[len(usual) :]]


def _clipper(limit: float | None) -> Activation:
    return (lambda x: x) if limit is None else (lambda x: np.clip(x, -limit, limit))


def _unroll(
    step: Step,
    usual_activations: list[str],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    initial: list[Array | None],
    attributes: Mapping[str, Any],
) -> list[Array]:
    """Run `step` along the sequence in each direction. Return all hidden states, then the last states."""
    has_batch_first = attributes["layout"]
    if has_batch_first:
        x = x.swapaxes(0, 1)
        initial = [None if state is None else state.swapaxes(0, 1) for state in initial]
    steps, batch, _ = x.shape
    directions, rows, hidden = r.shape
    if bias is None:
        bias = np.zeros((directions, 2 * rows), x.dtype)
    if lengths is None:
        lengths = np.full(batch, steps)
    check_indices("sequence_lens", lengths, steps + 1)
    y = np.zeros((steps, directions, batch, hidden), x.dtype)
    states = np.array([np.zeros(y.shape[1:], x.dtype) if state is None else state for state in initial])
    for direction, activations in zip(range(directions), _activations(usual_activations, attributes)):
        projected = np.tensordot(x, w[direction], (2, 1)) + bias[direction, :rows]
        backwards = direction == 1 or attributes["direction"] == "reverse"
        state = states[:, direction]
        for time in reversed(range(steps)) if backwards else range(steps):
            live = (time < lengths)[:, None]
            stepped = step(direction, projected[time], bias[direction, rows:], activations, *state)
            np.copyto(state, stepped, where=live)
            np.copyto(y[time, direction], stepped[0], where=live)
    states[:, :, lengths == 0] = 0  # An empty sequence has no last state.
    if has_batch_first:
        return [y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)]
    return [y, *states]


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

    return _unroll(step, ["Tanh"], x, w, r, bias, lengths, [h0], attributes)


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
    clip = _clipper(attributes["clip"])
    gates = 2 * r.shape[2]  # The rows of the update and reset gates come first.

    def step(direction: int, xw: Array, rb: Array, activations: list[Activation], h: Array) -> list[Array]:
        f, g = activations
        r_gates, r_hidden = r[direction, :gates].T, r[direction, gates:].T
        update, reset = np.split(f(clip(xw[:, :gates] + h @ r_gates + rb[:gates])), 2, axis=1)
        if attributes["linear_before_reset"]:
            recurrence = reset * (h @ r_hidden + rb[gates:])
        else:
            recurrence = (reset * h) @ r_hidden + rb[gates:]
        return [(1 - update) * g(clip(xw[:, gates:] + recurrence)) + update * h]

    return _unroll(step, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [h0], attributes)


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

    def peep(direction: int, gate: int, cell: Array) -> Array | int:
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

    return _unroll(step, ["Sigmoid", "Tanh", "Tanh"], x, w, r, bias, lengths, [h0, c0], attributes)
