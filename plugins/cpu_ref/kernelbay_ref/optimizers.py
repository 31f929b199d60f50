"""One step of gradient descent, computed in float64."""

from collections.abc import Callable

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import reference

_DOMAIN = "ai.onnx.preview.training"


def _for_each_tensor(
    update: Callable[..., tuple[Array, ...]], tensors: tuple[Array, ...], *, kinds_of_state: int
) -> list[Array]:
    """Apply `update(x, gradient, *state)`, which gives the new x and state, and order the results by kind."""
    count = len(tensors) // (2 + kinds_of_state)
    results = []
    for position in range(count):
        operands = np.broadcast_arrays(*tensors[position::count])
        results.append(update(*(operand.astype(np.float64) for operand in operands)))
    return [np.asarray(y, tensors[0].dtype) for kind in zip(*results) for y in kind]


@reference("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Array, steps: Array, *tensors: Array, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Array]:
    decayed_rate = np.float64(rate.item()) / (1 + steps.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient**2
        return x - decayed_rate * gradient / (np.sqrt(squares) + epsilon), squares

    return _for_each_tensor(update, tensors, kinds_of_state=1)


@reference("Adam", domain=_DOMAIN)
def adam(
    rate: Array,
    steps: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Array]:
    corrected_rate, step = rate.item(), steps.item()
    if step > 0:  # the averages start at zero, so the early ones are too small
        corrected_rate *= np.sqrt(1 - np.float64(beta) ** step) / (1 - np.float64(alpha) ** step)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient**2
        x = x - corrected_rate * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * x, mean, squares

    return _for_each_tensor(update, tensors, kinds_of_state=2)


@reference("Momentum", domain=_DOMAIN)
def momentum(
    rate: Array, steps: Array, *tensors: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Array]:
    gradient_share = beta if steps.item() > 0 else 1

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + gradient_share * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.item() * direction, velocity

    return _for_each_tensor(update, tensors, kinds_of_state=1)
