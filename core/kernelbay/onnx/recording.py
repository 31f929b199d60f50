"""Noting what a program tells ONNX Runtime, while that is replaced, and what cannot be read back later."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from kernelbay.onnx import peer
from kernelbay.onnx.options import Additions

_RECORDED_METHODS = [name for name in vars(Additions) if name.startswith(("add_", "register_"))]

_additions: WeakKeyDictionary[Any, Additions] = WeakKeyDictionary()
"""By options object. Only those that were made during the recording are here, so each record is whole."""

_seeds: list[int] = []


def recorded_additions(options: Any) -> Additions | None:
    """All that was added to one of ONNX Runtime's options objects, or None if some may have been missed."""
    return _additions.get(options)


def is_seeded() -> bool:
    """Whether the program has called `onnxruntime.set_seed`."""
    return bool(_seeds)


def start_recording(undoing: ExitStack) -> None:
    """Record until `undoing` is closed."""
    onnxruntime = peer.onnxruntime()
    options_class = onnxruntime.SessionOptions
    undoing.callback(_additions.clear)
    undoing.callback(_seeds.clear)

    def begin_record(options: Any) -> None:
        _additions[options] = Additions()

    _follow(options_class, "__init__", begin_record, undoing)
    for name in _RECORDED_METHODS:
        if hasattr(options_class, name):  # older releases lack some
            _follow(options_class, name, _repeating(name), undoing)
    _follow(onnxruntime, "set_seed", _seeds.append, undoing)


def _repeating(method: str) -> Callable[..., None]:
    def repeat(options: Any, *args: Any) -> None:
        if options in _additions:
            getattr(_additions[options], method)(*args)

    return repeat


def _follow(owner: Any, name: str, follower: Callable[..., None], undoing: ExitStack) -> None:
    """Make each successful call of a function call `follower` with the same arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def followed(*args: Any) -> None:
        original(*args)
        follower(*args)

    undoing.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, followed)
