"""Compiles for the host the LLVM code that numba gave to NVIDIA's compiler."""

import itertools
import re
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from llvmlite import binding as llvm
from numba.cuda.codegen import CUDACodeLibrary

_HELPERS = """
declare void @mock_barrier(i32)

define internal i16 @to_half(float %value) {
  %narrow = fptrunc float %value to half
  %bits = bitcast half %narrow to i16
  ret i16 %bits
}

define internal float @from_half(i16 %bits) {
  %narrow = bitcast i16 %bits to half
  %value = fpext half %narrow to float
  ret float %value
}
"""


@contextmanager
def recording_llvm_code():
    """Gives a list, which receives the modules of what is compiled to PTX meanwhile."""
    modules = []
    to_ptx = CUDACodeLibrary.get_asm_strs

    def recorded(library, *arguments, **options):
        modules.extend(library.llvm_strs)
        return to_ptx(library, *arguments, **options)

    with mock.patch.object(CUDACodeLibrary, "get_asm_strs", recorded):
        yield modules


def _for_the_host(text, barrier_numbers):
    """Replace what only a GPU has by calls into threads.c and the C library."""
    replacements = {
        r'^(target |!|@"llvm\.(compiler\.)?used"|declare .*nvvm\.(barrier0|.*\.[yz]")).*$': "",
        r", ![\w.]+ !\d+": "",
        r"ptx_kernel | ?addrspace\(\d\)": "",
        r"addrspacecast": "bitcast",
        r'"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x"': r"mock_\1",
        # Our grids have one axis, so what numba reads of the others is never used.
        r'call i32 @"llvm\.nvvm\.read\.ptx\.sreg\.\w+\.[yz]"\(\)': "freeze i32 poison",
        r'"llvm\.nvvm\.barrier0"\(\)': lambda _: f"mock_barrier(i32 {next(barrier_numbers)})",
        r'asm +"cvt\.rn\.f16\.f32.*?", ".*?"': "@to_half",
        r'asm +"cvt\.f32\.f16.*?", ".*?"': "@from_half",
        r'"__nv_(\w+)"': r'"\1"',
    }
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text + _HELPERS


def _description(entry, parameter_types, threads, has_barriers):
    """The `Routine` of mock.h, with a function that takes each argument from a word of its own."""
    count = len(parameter_types)
    loads = [
        f"%place{number} = getelementptr i64, ptr %words, i64 {number}\n"
        f"%argument{number} = load {kind}, ptr %place{number}"
        for number, kind in enumerate(parameter_types)
    ]
    arguments = ", ".join(f"{kind} %argument{number}" for number, kind in enumerate(parameter_types))
    sizes = ", ".join("i32 4" if kind == "float" else "i32 8" for kind in parameter_types)
    fields = f"ptr @run, i32 {count}, ptr @sizes, i32 {threads}, i32 {int(has_barriers)}"
    lines = [
        f'declare void @"{entry}"({", ".join(parameter_types)})',
        "define internal void @run(ptr %words) {",
        *loads,
        f'call void @"{entry}"({arguments})',
        "ret void",
        "}",
        f"@sizes = internal constant [{count} x i32] [{sizes}]",
        f"@mock_routine = constant {{ptr, i32, ptr, i32, i32}} {{{fields}}}",
    ]
    return "\n".join(lines)


def host_image(modules, entry, threads):
    """What driver.c's `cuModuleLoadData` takes in place of a cubin."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    barrier_numbers = itertools.count()
    whole, *others = [llvm.parse_assembly(_for_the_host(text, barrier_numbers)) for text in modules]
    for other in others:
        whole.link_in(other)
    parameter_types = [str(argument.type) for argument in whole.get_function(entry).arguments]
    has_barriers = next(barrier_numbers) > 0
    whole.link_in(llvm.parse_assembly(_description(entry, parameter_types, threads, has_barriers)))

    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(
        features=llvm.get_host_cpu_features().flatten(), opt=0, reloc="pic", codemodel="small"
    )
    whole.triple = machine.triple
    whole.data_layout = str(machine.target_data)
    # Keeping variables in registers is the one optimisation that saves more time than it takes.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(whole, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, "routine.o"), Path(folder, "routine.so")
        code.write_bytes(machine.emit_object(whole))
        subprocess.run(["cc", "-shared", "-o", library, code, "-lm"], check=True)
        content = library.read_bytes()
    return struct.pack("=q", len(content)) + content
