"""`Scenario`: one way to try a kernel, as plain data that a failure can print."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

Layout: TypeAlias = Literal["dense", "transposed", "sliced", "reversed", "broadcast", "padded"]
Values: TypeAlias = Literal["plain", "nan", "infinite", "large", "float16", "bfloat16", "small"]
Use: TypeAlias = Literal["once", "reshaped", "concurrently", "in place", "in slices"]

STRIDED_LAYOUTS: tuple[Layout, ...] = ("transposed", "sliced", "reversed", "broadcast", "padded")


class Scenario(NamedTuple):
    """One of a definition's cases, and what is changed in it. Its data follows from these fields alone."""

    case: int
    """The position among the definition's cases."""
    sizes: Mapping[int, int] = {}
    """Axes of the case's random inputs that have these sizes are stretched."""
    layout: Layout = "dense"
    """How the random inputs lie in memory."""
    values: Values = "plain"
    """What the random inputs hold. "float16", "bfloat16" and "small" fit a narrower type than their own."""
    constants: tuple[int, ...] = ()
    """The inputs whose values the kernel knows beforehand, as it knows a model's weights."""
    use: Use = "once"
    inputs: Mapping[int, Any] = {}
    """Changed inputs, by position: a tuple is a new shape, a list is new values, and None leaves it out."""
    attributes: Mapping[str, Any] = {}
    """Changed attributes."""
    dtypes: Mapping[int, str] = {}
    """The dtypes of inputs that do not have the kernel's, by position."""

    def __repr__(self) -> str:
        changed = [
            f"{name}={value!r}"
            for name, value in self._asdict().items()
            if name != "case" and value != self._field_defaults[name]
        ]
        return f"Scenario({', '.join([str(self.case), *changed])})"


Goal: TypeAlias = Iterable[Scenario]
"""Something to find out, as scenarios of which any one will do. The first that the kernel takes is run."""
