"""What cross-compiling can show of Arm, macOS and Windows."""

import re
import subprocess
from collections import Counter

import llvmlite.binding as llvm
import pytest

from kernelbay.devices import host as core_host
from kernelbay_numba.code import compiler, host, machine
from kernelbay_numba.isa import AVX2, NEON_DOT, best_for
from kernelbay_numba.levels import level_named
from kernelbay_numba.simd.bridge import inline, routine
from kernelbay_numba.simd.memory import call_address, stack
from kernelbay_numba.simd.types import WORDS

ELF = b"\x7fELF"
MACH_O = bytes.fromhex("cffaedfe")


@pytest.fixture
def pose_as(monkeypatch):
    def pose(triple):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(machine, "HAS_JIT_LINK", "windows" not in triple)

    monkeypatch.setattr(machine, "_processor_at", machine._processor_at.__wrapped__)
    return pose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "elements", "instruction", "per_sum"),
    [
        ("float32", "floats", "fmla", 1),
        ("int32", "quads", "sdot", 1),
        ("float32", "scaled pairs", "smlal", 2),
    ],
)
def test_neons_inner_loops(pose_as, dtype, elements, instruction, per_sum):
    pose_as("aarch64-unknown-linux-gnu")
    tile = NEON_DOT.tiles[0]
    with machine.generating_for(level_named("aarch64-dotprod")):
        assembly = compiler.assembly("microkernel.multiply", NEON_DOT, dtype, tile, "packed", elements)
    loop = max(
        re.split(r"^\.LBB\w+:", assembly, flags=re.MULTILINE), key=lambda block: block.count(instruction)
    )
    counts = Counter(re.findall(r"^\t(\w+)", loop, flags=re.MULTILINE))
    assert counts[instruction] == tile.rows * tile.vectors * NEON_DOT.unroll * per_sum
    assert not counts["str"] and not counts["stp"], "the sums must stay in registers"
    assert not re.search(r"\ttbn?z", assembly), "the end of a row must not branch on each lane"


def test_a_routine_with_a_large_frame_for_windows(pose_as):
    @inline
    def use_many_pages(words):
        return call_address(words[0], stack("int64", 4096))

    pose_as("x86_64-pc-windows-msvc")
    with machine.generating_for(level_named("x86-64-v3")):
        made = routine(WORDS)(use_many_pages)
        assert made.generated().startswith(ELF)
        # The system's library may lie at any distance from the code.
        assert re.search(r"movabsq?\s.*__chkstk", made.generated(as_assembly=True).decode())


@pytest.mark.slow
def test_the_microkernel_for_windows_and_macos(pose_as):
    for triple, level, isa, magic in [
        ("x86_64-pc-windows-msvc", "x86-64-v3", AVX2, ELF),
        ("arm64-apple-darwin23.0.0", "aarch64-dotprod", NEON_DOT, MACH_O),
    ]:
        pose_as(triple)
        parameters = (isa, "float32", isa.tiles[0])
        assert compiler.compile_object("microkernel.multiply", parameters, level_named(level)).startswith(
            magic
        )


def test_a_chip_with_dot_products_gets_them_though_llvm_reports_none(monkeypatch):
    monkeypatch.setitem(host._numpys_features, "ASIMDDP", True)
    monkeypatch.setattr(host, "architecture", lambda: "aarch64")
    assert best_for(host._as_numpy_reports().present) == NEON_DOT


def test_apples_chips_are_told_apart_in_records(monkeypatch):
    monkeypatch.setattr(core_host.platform, "system", lambda: "Darwin")
    names = set()
    for brand in ("Apple M1\n", "Apple M4 Pro\n"):
        monkeypatch.setattr(subprocess, "check_output", lambda *arguments, brand=brand, **options: brand)
        names.add(core_host.processor_name.__wrapped__().partition(" ")[2])
    assert names == {"Apple M1", "Apple M4 Pro"}
