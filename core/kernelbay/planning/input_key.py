"""What a plan depends on in its inputs, and which inputs a template can serve."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelbay.tensors import CHANNELS_LAST, PLAIN, DType, Shape, Spec
from kernelbay.tracing.shape_values import LONGEST
from kernelbay.tracing.sizes import Size, Symbols

SMALLEST_VARIABLE = 2
"""Sizes of 0 and 1 are traced as themselves, because broadcasting and strides treat them apart."""


class InputKey(NamedTuple):
    """All that a plan depends on in one of its inputs."""

    shape: Shape
    dtype: DType
    layout: str
    elements: tuple[int, ...] | None
    """Given only for a few integers that decide shapes."""

    @classmethod
    def of(cls, value: object, decides_shapes: bool) -> "InputKey | None":
        """The key, or None for what a plan cannot hold: a sequence, a map, an empty optional or text."""
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return None
        if value.flags.c_contiguous and not decides_shapes:
            # A decoder has a hundred such inputs on every run, and this skips the constructor's Python code.
            return tuple.__new__(cls, (value.shape, value.dtype, PLAIN, None))
        is_channels_last = not value.flags.c_contiguous and Spec.of(value).is_channels_last
        is_shape = decides_shapes and value.dtype.kind == "i" and value.ndim < 2 and value.size <= LONGEST
        return cls(
            shape=value.shape,
            dtype=value.dtype,
            layout=CHANNELS_LAST if is_channels_last else PLAIN,
            elements=tuple(value.ravel().tolist()) if is_shape else None,
        )

    @property
    def numbers(self) -> tuple[int, ...]:
        """The sizes, and then the elements if they count."""
        return self.shape if self.elements is None else self.shape + self.elements

    def differs_only_in_numbers(self, other: "InputKey") -> bool:
        return (
            self.dtype == other.dtype
            and self.layout == other.layout
            and len(self.shape) == len(other.shape)
            and (self.elements is None) == (other.elements is None)
            and len(self.numbers) == len(other.numbers)
        )


class TracedInputs(NamedTuple):
    """The inputs from which a stage was traced."""

    keys: Mapping[str, InputKey]
    numbers: Sequence[int | Size]
    """What stood in the trace for each of the keys' numbers, in their order: itself, or a variable."""
    symbols: Symbols

    def variables_for(self, keys: Mapping[str, InputKey | None]) -> list[int] | None:
        """The value of each variable for these inputs, or None if more than the variables differs."""
        numbers: list[int] = []
        for name, traced in self.keys.items():
            key = keys[name]
            if key is None or not key.differs_only_in_numbers(traced):
                return None
            numbers += key.numbers
        variables: dict[Size, int] = {}
        for traced_number, number in zip(self.numbers, numbers):
            if isinstance(traced_number, Size):
                if number < SMALLEST_VARIABLE or variables.setdefault(traced_number, number) != number:
                    return None
            elif number != traced_number:
                return None
        return list(variables.values())
