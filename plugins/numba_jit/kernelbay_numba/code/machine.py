"""The processor that code is generated for, and the form of its object files."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from kernelbay_numba.code.locks import hold_during_forks

hold_during_forks(llvm.ffi.lib._lock)

HAS_JIT_LINK = os.name != "nt"
"""Whether llvmlite offers LLVM's newer linker, which keeps all the sections of an object together."""

# Switching off an x86 feature switches off every feature that builds on it. These are the ones that
# routines ask about, each with those that it directly builds on.
_BUILDS_ON = {
    "avx512vnni": ("avx512f",),
    "avx512bw": ("avx512f",),
    "avx512vl": ("avx512f",),
    "avx512f": ("avx2", "fma", "f16c"),
    "avxvnni": ("avx2",),
    "avx2": ("avx",),
    "fma": ("avx",),
    "f16c": ("avx",),
    "avx": ("sse4.2",),
    "sse4.2": ("sse4.1",),
    "sse4.1": ("ssse3",),
    "ssse3": ("sse3",),
}


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    """As LLVM takes them: "+avx2,-avx512f"."""

    @property
    def enabled(self) -> set[str]:
        """The features that code can count on."""
        switched_off = _marked(self.features, "-")

        def is_usable(feature: str) -> bool:
            return feature not in switched_off and all(map(is_usable, _BUILDS_ON.get(feature, ())))

        return set(filter(is_usable, _marked(self.features, "+")))


def _marked(features: str, sign: str) -> set[str]:
    return {feature[1:] for feature in features.split(",") if feature.startswith(sign)}


@cache
def processor() -> Processor:
    """This machine's processor, unless numba's own environment variables describe another."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0" and triple.startswith("x86"):
        features += ",-avx"
    return Processor(triple, name, features)


def features_that_the_host_lacks() -> set[str]:
    """What NUMBA_CPU_FEATURES asks for in vain. Such code can be read, but running it ends the process."""
    return processor().enabled & _marked(llvm.get_host_cpu_features().flatten(), "-")


def target_machine() -> llvm.TargetMachine:
    triple, name, features = processor()
    if HAS_JIT_LINK:
        relocation, code_model = "pic", "small"
    else:
        # The older linker maps code and constants one by one, so a large array can come between them. The
        # large code model reaches constants at any distance.
        relocation, code_model = "static", "large"
    if os.name == "nt":
        triple += "-elf"  # The unwinding tables of Windows' own format hold 32-bit distances.
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(
        cpu=name, features=features, opt=3, reloc=relocation, codemodel=code_model
    )
