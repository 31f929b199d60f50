"""Public names for kernels in compiled code: native steps, tapes and the gemm delegate's contract."""

from kernelbay.code_files import read_code, write_code
from kernelbay.devices.device import CACHE_LINE, aligned_empty
from kernelbay.devices.host import allowed_cores
from kernelbay.devices.pages import weight_memory
from kernelbay.forks import ProcessLock, delaying_forks
from kernelbay.kernels.code_store import CodeStore
from kernelbay.kernels.function import FunctionLaunch
from kernelbay.kernels.gemm import Epilogue, GemmProblem, GemmRoutine, Matrices
from kernelbay.kernels.native_shortcut import CheckedCall, NativeShortcut
from kernelbay.kernels.steps import Address, NativeLaunch, Step, StepFunction, python_step
from kernelbay.kernels.tape import Header, Replay, Tape
from kernelbay.progress import compiling
from kernelbay.unstored import report_unstored

__all__ = [
    "CACHE_LINE",
    "Address",
    "CheckedCall",
    "CodeStore",
    "Epilogue",
    "FunctionLaunch",
    "GemmProblem",
    "GemmRoutine",
    "Header",
    "Matrices",
    "NativeLaunch",
    "NativeShortcut",
    "ProcessLock",
    "Replay",
    "Step",
    "StepFunction",
    "Tape",
    "aligned_empty",
    "allowed_cores",
    "compiling",
    "delaying_forks",
    "python_step",
    "read_code",
    "report_unstored",
    "weight_memory",
    "write_code",
]
