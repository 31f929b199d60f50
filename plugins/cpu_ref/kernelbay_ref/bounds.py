"""The check on indices that may not count from the end."""

from kernelbay import Array, OutOfRangeError


def check_indices(name: str, indices: Array, size: int) -> None:
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise OutOfRangeError(f"{name} holds {outside[0]}, which is outside [0, {size - 1}]")
