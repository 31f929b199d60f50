"""Copies between strided tensors."""

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay_numba.steps.walk import View, axes_of, walk_step
from kernelbay_numba.target import Target


def add_copy(launch: NativeLaunch, target: Target, source: View, destination: View) -> None:
    if not destination.spec.size:
        return
    views = (source, destination)
    axes, routine, cost = axes_of(views), "elements", 4
    if axes[0][1:] == (1, 1):
        routine, cost = "rows", 1
    elif axes[0][2] == 1 and (across := next((axis for axis in axes if axis[1] == 1 and axis[0] > 1), None)):
        axes.remove(across)
        axes.insert(1, across)
        routine, cost = "tiles", 2
    function = target.routine(f"copy.{routine}", source.spec.dtype.itemsize)
    launch.add(walk_step(target, function, views, axes, cost))


def contiguous_copy(launch: NativeLaunch, target: Target, source: View) -> View:
    """`source`, copied in row-major order into the launch's workspace."""
    spec = Spec(source.spec.shape, source.spec.dtype)
    copy = View(launch.reserve(spec.nbytes), spec)
    add_copy(launch, target, source, copy)
    return copy


def contiguous(launch: NativeLaunch, target: Target, source: View) -> View:
    return contiguous_copy(launch, target, source) if source.spec.strided else source
