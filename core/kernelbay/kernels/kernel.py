"""The class form of a kernel, and the context that it works in."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelbay.devices.device import Device
from kernelbay.devices.workspace import Workspace
from kernelbay.kernels.delegates import Delegates
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import Tensor


class Context(NamedTuple):
    """What the runtime lends to a kernel."""

    threads: int
    """How many threads one call may use."""
    device: Device
    """The kernel's device, which allocates and copies its tensors."""
    workspace: Workspace
    """Temporary memory: `workspace.take(size)` gives bytes that are valid until `run` returns."""
    delegates: Delegates
    """The shared routines of this device, from all backends."""
    cache_dir: Path
    """The folder in which a backend may keep compiled code."""
    emit: Callable[..., Any]
    """`emit(op, *inputs)` runs another operator, on the backend that the caller asked for if any."""
    level: str | None = None
    """A level from `kernelbay_levels`, if code is being prepared for other machines. Launches are then made
    as they would be there, and must still run here."""


class Kernel:
    """One way to compute an operator.

    The stages run in the order below. What they return is never changed afterwards, and a kernel keeps
    no state of its own, so threads share both. Inputs are aligned and native-endian; outputs are
    dense in the kernel's layout and overlap no input unless `in_place` allows it. There is one exception:
    where no folder on disk can be written, a model's large weights are aligned only as they are in its file.
    """

    op: str
    """The name of the operator that it computes."""
    domain: str = ""
    """That operator's domain."""
    name: str = "default"
    """Tells apart a backend's kernels for one operator and place."""
    device: str = "cpu"
    """The name of the device whose tensors it takes."""
    dtypes: Sequence[str] | None = None
    """The names of the dtypes that it serves, or None for every dtype of the operator."""
    layout: str = "plain"
    """The layout of the outputs and of the inputs in `laid_out`. In "channels_last", axis 1 is innermost."""
    laid_out: Sequence[int] = (0,)
    """The positions of the inputs that must be in `layout`."""
    follows_layout: bool = False
    """Whether a plain kernel can write its outputs with whatever strides the call gives them."""
    takes_slices: bool = False
    """Whether its first output may be a slice of a larger tensor, so that a Concat has nothing to copy. For a
    kernel that follows layouts, that means any strides. For one with its channels last, it means that the
    pixels may lie further apart than their channels need, in the inputs of `laid_out` too."""
    priority: int = 50
    """Where there is no perf record, the kernel with the highest priority wins."""
    precision: str = HIGHEST
    """The precision that it meets. A "high" kernel may be as far off as if its inputs had been rounded to
    float16 or TF32, and serves only callers who accept that."""
    contiguous: bool = False
    """Whether inputs must be in row-major order. Others are then copied first."""
    contiguous_rows: Sequence[int] = ()
    """The positions of the inputs that it has to copy unless their last axis is contiguous. A model then
    makes one copy for all the calls that read such a tensor."""
    in_place: bool = False
    """The first output may be the very memory of a contiguous input of the same shape and dtype."""
    appends: Sequence[tuple[int, int]] = ()
    """The positions of each input that is a cache, and of the output that extends it. The kernel takes any
    strides for their outer axes. In a stream both begin at one address, and what is kept needs no copy."""
    takes_recorded_sizes: bool = False
    """Its methods may be given sizes that are not `int`s, but act as such and record what is done with them.
    A model then works out its native launch for a new length from that record, without calling `reshape`."""
    shares_launches: bool = False
    """Only `prepare` reads constants of over 16 elements, and steps take the arrays that it returned as
    they are. One `reshape` then serves all the nodes of a model that differ only in their weights."""
    can_be_saved: bool = False
    """Its packs and steps may be written to a saved model, and used by another process. So they hold no
    handle, and no address except as an `Address`, an array or a routine from a backend's code store."""
    compiles_in_reshape: bool = False
    """Its `reshape` may compile. While a plan waits for the compiler, other threads may call it ahead."""
    widens: bool = False
    """It only wraps a float32 kernel in conversions. A plan does that itself, once for a run of nodes."""
    dispensable: bool = False
    """A plan may do without it where it would be chosen, by making the result a view or by computing half
    precision in float32. By default a kernel that wins a node gets to run."""
    dependable: bool = True
    """False for a reference kernel that leans on `onnx.reference`: it never disqualifies another."""

    @property
    def summary(self) -> str:
        """One line about the kernel, for listings: the first of its docstring."""
        return (type(self).__doc__ or "").strip().partition("\n")[0]

    def declines(self, call: Call) -> str | None:
        """Why this kernel cannot serve `call`, or None if it can."""
        return None

    def cost(self, call: Call, context: Context) -> float:
        """An estimate of its time, in any unit, which orders a backend's kernels of equal priority."""
        return 0.0

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        """The records worth timing, default first. Dispatch reads only the first, so it may be lazy."""
        return (PerfRecord(),)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        """Calls with equal constants, attributes and packing share what `prepare` returned."""
        return record

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        """Pack the constants (inputs that have a `value`). The result must not depend on other shapes."""
        return None

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> Any:
        """Work out a launch for these shapes: a `NativeLaunch`, or whatever `run` wants."""
        return prepared

    def run(
        self, launch: Any, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], context: Context
    ) -> None:
        """Write every element of `outputs`. It is not called for a `NativeLaunch`."""
        raise NotImplementedError(f"{type(self).__name__} needs a `run`, or native steps from `reshape`")
