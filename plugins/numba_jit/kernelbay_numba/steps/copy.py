"""Copies between strided tensors."""

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay_numba.steps.walk import View, axes_of, like_last, single, walk_step
from kernelbay_numba.target import Target

_SHORT = 8


def add_copy(launch: NativeLaunch, target: Target, source: View, destination: View) -> None:
    if not destination.spec.size:
        return
    views = like_last((source, destination))
    axes, routine, cost = axes_of(views), "elements", 4
    across = next((axis for axis in axes if axis[1] == 1 and axis[0] > 1), None)
    if axes[0][1:] in ((1, 1), (0, 1)) and (axes[0][0] >= _SHORT or axes[1][0] < _SHORT):
        routine, cost = "rows" if axes[0][1] else "fill", 1
    elif axes[0][2] == 1 and across and min(across[0], axes[0][0]) >= _SHORT:
        axes.remove(across)
        axes.insert(1, across)
        routine, cost = "tiles", 2
    elif axes[0][0] < _SHORT <= axes[1][0]:  # a short inner loop would be all overhead
        axes[:2] = axes[1::-1]
    function = target.routine(f"copy.{routine}", source.spec.dtype.itemsize)
    launch.add(walk_step(target, function, views, axes, cost))


def add_fill(launch: NativeLaunch, target: Target, destination: View, value: float = 0) -> None:
    add_copy(launch, target, single(value, destination.spec.dtype), destination)


def temporary(launch: NativeLaunch, spec: Spec) -> View:
    return View(launch.reserve(spec.nbytes), spec)


def contiguous_copy(launch: NativeLaunch, target: Target, source: View) -> View:
    """`source`, copied in row-major order into the launch's workspace."""
    copy = temporary(launch, Spec(source.spec.shape, source.spec.dtype))
    add_copy(launch, target, source, copy)
    return copy


def contiguous(launch: NativeLaunch, target: Target, source: View) -> View:
    return contiguous_copy(launch, target, source) if source.spec.strided else source
