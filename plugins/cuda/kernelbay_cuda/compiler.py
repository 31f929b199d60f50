"""From a step's routine to the GPU's machine code. Only a miss in the code cache imports this."""

import inspect
import re
from typing import NamedTuple

from cuda.bindings import nvjitlink

from kernelbay import BackendUnavailable, KernelError
from kernelbay_cuda.launch import Step
from kernelbay_cuda.routines import function_for
from kernelbay_cuda.routines.language import cuda, signature_of


class Assembly(NamedTuple):
    """A routine in PTX, which is NVIDIA's assembly language for all of its GPUs."""

    ptx: str
    entry: str
    """The name of the routine in it."""
    parameters: list[str]
    """The names of the routine's parameters, in order."""


def require_toolkit_for(driver_major: int) -> None:
    """Raise unless a driver for this major version of CUDA can load what the installed toolkit makes."""
    toolkit_major, _ = nvjitlink.version()
    if toolkit_major > driver_major:
        raise BackendUnavailable(
            f"the toolkit is for CUDA {toolkit_major}, but the GPU's driver is for CUDA {driver_major}: "
            "update the driver, or install kernelbay-cuda with the extra that suits it, cu12 or cu13"
        )


def assembly_of(step: Step, capability: tuple[int, int]) -> Assembly:
    """Compile the routine for the types of the step's arguments, and for GPUs of this compute capability."""
    function = function_for(step.routine)
    bound = inspect.signature(function).bind(**step.arguments)
    ptx, _ = cuda.compile_ptx(
        function, signature_of(bound.args), cc=capability, launch_bounds=step.grid.threads
    )
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return Assembly(ptx=ptx, entry=entry, parameters=list(bound.arguments))


def machine_code(assembly: Assembly, capability: tuple[int, int]) -> bytes:
    """Assemble a routine. The driver could do that too, but not from a newer toolkit's PTX than its own."""
    major, minor = capability
    linker = nvjitlink.create(1, [f"-arch=sm_{major}{minor}"])
    try:
        text = assembly.ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "routine")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    except nvjitlink.nvJitLinkError as error:
        # The error itself is only a code. The usual cause is an assembler that is older than the compiler.
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        reason = log.rstrip(b"\0\n").decode(errors="replace")
        raise KernelError(f"nvJitLink {nvjitlink.version()} cannot assemble a routine: {reason}") from error
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)
