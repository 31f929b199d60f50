"""The base class of the backend's kernels."""

from collections.abc import Sequence

from kernelbay import Call, Context, Kernel, PerfRecord, Spec
from kernelbay.ops import Tensor
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.running import ReadyLaunch, device_of
from kernelbay_cuda.launch import Launch

FLOATS = ("float32", "float16")
MOVED_DTYPES = (*FLOATS, "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")
"""The dtypes of the kernels that only move elements."""


class CudaKernel(Kernel):
    """A kernel of this backend only makes a launch of a call. Running the launch is the same for all."""

    device = "cuda"
    dtypes: Sequence[str] | None = FLOATS
    priority = 100
    dispensable = True

    def __init__(self, qualified_op: str) -> None:
        """`qualified_op` is the operator's name, after its domain and a dot if it has one."""
        self.domain, _, self.op = qualified_op.rpartition(".")

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        """Return the launch for a call that has work to do."""
        raise NotImplementedError

    def has_work(self, call: Call) -> bool:
        return any(output.size for output in call.outputs)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> ReadyLaunch:
        if not self.has_work(call):
            return ReadyLaunch(Launch(steps=[]), context)
        return ReadyLaunch(self.make_launch(call, record, device_of(context)), context)

    def run(
        self,
        launch: ReadyLaunch,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        context: Context,
    ) -> None:
        launch.run(inputs, outputs)


def optional_input(call: Call, position: int) -> Spec | None:
    """Return an input, or None if it is absent or the operator has none at that position."""
    return call.inputs[position] if position < len(call.inputs) else None


def along_channels(spec: Spec, rank: int) -> Spec:
    """Give a vector trailing axes of size 1, so that it broadcasts along axis 1 of a tensor of this rank."""
    ones = (1,) * (rank - 2)
    return Spec(spec.shape + ones, spec.dtype, spec.strides + ones)
