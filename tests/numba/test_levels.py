"""Levels of features: which one a machine has, and code for those that it has not."""

import platform
import sys

import numpy as np
import pytest

from kernelbay import Runtime
from kernelbay_numba.code import host
from kernelbay_numba.code.cache import machine_code_for
from kernelbay_numba.isa import AVX512_VNNI, BASELINE
from kernelbay_numba.levels import LEVELS, level_named

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
AVX512 = "+avx2,+fma,+avx512f,+avx512bw"


@on_x86
@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("", "x86-64"),
        ("+sse4.2,+avx", "x86-64-v2"),
        ("+sse4.2,+avx2", "x86-64-v2"),
        ("+avx2,+fma", "x86-64-v3"),
        ("+sse4.2,+avx2,+fma,-bmi2", "x86-64-v2"),
        ("+avx2,+fma,+avxvnni", "x86-64-v3-vnni"),
        ("+avx2,+fma,+avxvnni,-avx", "x86-64"),
        ("+avx2,+fma,+avx512f", "x86-64-v3"),
        (AVX512, "x86-64-v4"),
        (f"{AVX512},+avx512vnni", "x86-64-v4-vnni"),
        (f"{AVX512},+avx512vnni,-avx512vl", "x86-64-v3"),
    ],
)
def test_the_level_of_a_processor(monkeypatch, features, expected):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    monkeypatch.setattr(host, "host", host.host.__wrapped__)
    assert host.host_levels.__wrapped__()[0].name == expected


@on_x86
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_linux_and_llvm_agree_about_this_machine():
    linux, llvm = host._as_linux_reports(), host._as_llvm_reports()
    assert linux.present <= llvm.present and linux.is_zen == llvm.is_zen
    assert not (linux.absent - {"avxvnni"}) & llvm.present  # Linux names AVX-VNNI only from 5.12 on.


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF's header")
@pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.name)
def test_the_pool_compiles_for_every_level(tmp_path, level):
    machine_code = machine_code_for(level, tmp_path, ("pool.worker", ()))
    assert int.from_bytes(machine_code[18:20], "little") == ELF_MACHINES[level.architecture]
    assert len(list((tmp_path / "code").iterdir())) == 1


def test_a_runtime_at_a_level_plans_with_its_instruction_set_and_runs_here(tmp_path, monkeypatch):
    asked_for = []
    monkeypatch.setattr(
        "kernelbay_numba.code.cache.machine_code_for", lambda level, _, key: asked_for.append((level, *key))
    )
    runtime = Runtime(cache_dir=tmp_path).at_level("x86-64-v2")
    x = np.arange(9, dtype=np.float32)
    assert np.array_equal(runtime.run("Neg", [x], backend="numba"), -x)
    assert {level.name for level, _, _ in asked_for} == {"x86-64-v2"}
    isa_by_routine = {name: parameters[:1] for _, name, parameters in asked_for}
    assert isa_by_routine.keys() == {
        "elementwise.evaluate",
        "shortcut.shortcut",
        "pool.worker",
        "pool.replay",
    }
    assert isa_by_routine["elementwise.evaluate"] == (BASELINE,)


@pytest.mark.parametrize(("level", "has_512_bits"), [("x86-64-v4-vnni", True), ("x86-64-v3", False)])
def test_code_uses_the_features_of_its_level_and_not_of_this_machine(level, has_512_bits):
    from kernelbay_numba.code.compiler import assembly
    from kernelbay_numba.code.machine import generating_for

    with generating_for(level_named(level)):
        text = assembly("epilogue.activation", AVX512_VNNI, "float32", "Relu")
    assert ("%zmm" in text, "%ymm" in text) == (has_512_bits, not has_512_bits)
