"""Watching a model run, step by step. Profiles, tuning and verification are all watchers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.dispatch.choice import Choice
from kernelbay.ops.call import Call


class Transfer(NamedTuple):
    """A copy of a tensor to a device."""

    tensor: str
    device: str


class PlannedStep(NamedTuple):
    """One call of a kernel in a model."""

    nodes: tuple[str, ...]
    """The model's own names for the nodes whose work it does."""
    outputs: tuple[str, ...]
    """The names of its results. Those that a rule added end in # and a number."""
    choice: Choice
    routine: str = ""
    prepare_seconds: float = 0.0
    members: Sequence[Call] = ()
    """The calls that a rule fused into this one."""
    can_be_pinned: bool = False
    is_nested: bool = False
    """Whether it lies in the body of an If, a Loop or a Scan."""
    device: Device = HOST
    """Where it runs, and where a watcher finds its tensors."""
    before: Sequence[Transfer] = ()
    after: Sequence[Transfer] = ()

    def on_host(self, tensors: Sequence[Any]) -> list[Any]:
        return [x if x is None or isinstance(x, np.ndarray) else self.device.download(x) for x in tensors]


Watcher: TypeAlias = Callable[[PlannedStep, Sequence[Any], Callable[[], Sequence[Any]]], object]
"""Called with a step, its inputs and a function that runs it. It must call that function once.

The arrays are valid only until it returns.
"""

current_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = current_watcher.set(watcher)
    try:
        yield
    finally:
        current_watcher.reset(token)
