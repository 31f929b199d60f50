"""The contract of the "guard" delegate, which takes the Python out of a repeated call on small tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from kernelbay.devices.workspace import Workspace
from kernelbay.kernels.tape import Replay
from kernelbay.tensors import Array, DType, Shape

Guard: TypeAlias = Callable[[Any], Array | None]
"""Takes whatever a caller gave as its tensors. It gives the result, or None to leave the call to Python."""


class GuardedCall(NamedTuple):
    """A native call that has passed its checks. The factory of a "guard" delegate makes a `Guard` of it.

    The guard takes only a list or tuple of aligned NumPy arrays that have the shapes, dtypes and strides of
    `samples`. It then does `replay(workspace.all_free, *tensors, *tail, allocate(shape, dtype))`. If the
    workspace is in use or the replay fails, it gives None, and Python runs the call and reports any error.
    The factory may itself give None, for a call that it cannot guard.
    """

    samples: Sequence[Array | None]
    """The tensors of the call that was checked, with None for an absent one. A guard does not keep them."""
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
