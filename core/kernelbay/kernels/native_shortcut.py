"""The contract of the "shortcut" delegate, which takes the Python out of a small, repeated call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from kernelbay.devices.workspace import Workspace
from kernelbay.kernels.tape import Replay
from kernelbay.tensors import Array, DType, Shape

NativeShortcut: TypeAlias = Callable[[Any], Array | None]
"""Takes whatever a caller gave as its tensors. It gives the result, or None to leave the call to Python."""


class CheckedCall(NamedTuple):
    """A native call that has passed its checks. A "shortcut" delegate makes a `NativeShortcut` of it.

    The shortcut takes only a list or tuple of aligned NumPy arrays with the shapes, dtypes and strides of
    `samples`. It then does `replay(workspace.all_free, *tensors, *tail, allocate(shape, dtype))`. If the
    workspace is in use or the replay fails, it gives None, and Python runs the call and reports any error.
    The factory may itself give None, for a call that it cannot serve.
    """

    samples: Sequence[Array | None]
    """The tensors of the call that was checked, with None for an absent one. They are not kept."""
    tail: Sequence[Array | None]
    """The operator's remaining inputs, which are the same in every call."""
    allocate: Callable[[Shape, DType], Array]
    """Makes the result."""
    shape: Shape
    """The result's shape."""
    dtype: DType
    """The result's dtype."""
    workspace: Workspace
    """Any block of it is large enough for the replay."""
    replay: Replay
    """Runs the call's tape."""
