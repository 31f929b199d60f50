"""Plugins for the tuner to judge, and a clock on which each kernel takes the time that it claims."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import kernelbay


class Clock:
    """Stands in for the host's timer. A run that claims nothing, as the reference's, takes a millisecond."""

    claimed = 0.0

    @classmethod
    def time(cls, work):
        cls.claimed = 0.0
        work()
        return cls.claimed or 1e-3


def plugin(*kernels, **hooks):
    """A backend that offers the kernels. Each keyword gives what the hook `kernelbay_<keyword>` returns."""

    def hook_returning(value):
        return kernelbay.hookimpl(lambda: value)

    hooks["kernels"] = list(kernels)
    return SimpleNamespace(**{f"kernelbay_{name}": hook_returning(value) for name, value in hooks.items()})


def adder(name, seconds, compute=np.add, calls=None, **options):
    """A kernel for Add that claims to take `seconds`, and notes each call's shape in the list `calls`."""

    def add(a, b):
        Clock.claimed += seconds
        if calls is not None:
            calls.append(a.shape)
        return compute(a, b)

    return kernelbay.kernel("Add", name=name, dtypes=["float32"], **options)(add)


@dataclass(frozen=True)
class Blocks(kernelbay.PerfRecord):
    size: tuple[int, ...]


@dataclass(frozen=True)
class Routed(kernelbay.PerfRecord):
    implementation: str
    settings: kernelbay.PerfRecord


class Blocked(kernelbay.Kernel):
    """Proposes the blocks that divide the length. `seconds` has the time of each, None for a wrong one."""

    op, name, dtypes = "Add", "blocked", ("float32",)

    def __init__(self, seconds):
        self.seconds = seconds
        self.used = []

    def configs(self, call, context):
        return [Blocks((size, 1)) for size in self.seconds if call.outputs[0].size % size == 0]

    def prepare(self, call, record, context):
        return record.size[0]

    def run(self, size, inputs, outputs, context):
        self.used.append(size)
        Clock.claimed += self.seconds[size] or 1e-6
        np.add(*inputs, out=outputs[0])
        if self.seconds[size] is None:
            outputs[0] += 1


class Delegating(kernelbay.Kernel):
    """Proposes each "add" delegate, with settings that vary with the length."""

    op, name, dtypes = "Add", "delegating", ("float32",)

    def configs(self, call, context):
        settings = Blocks(call.outputs[0].shape)
        return [Routed(found.implementation, settings) for found in context.delegates.matching("add")]

    def prepare(self, call, record, context):
        found = {found.implementation: found for found in context.delegates.matching("add")}
        return found[record.implementation].factory(context, call.dtype)

    def run(self, routine, inputs, outputs, context):
        outputs[0][...] = routine(*inputs)


def add_delegate(name, seconds, compute=np.add, **options):
    return kernelbay.Delegate("add", lambda *_: adder(name, seconds, compute), name, **options)


RECORDS = {"blocks": Blocks, "routed": Routed}
RIVALS = {"a": plugin(adder("usual", 8e-4, priority=90)), "b": plugin(adder("quick", 3e-4))}
"""Two backends: "a" has the default kernel, and "b" a faster one."""
