"""Compile gemm.c into the wheel. CFLAGS=-march=native makes it faster, and ties it to this processor."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Compile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        package = Path(self.root, "c_gemm_backend")
        library = Path(package if version == "editable" else self._folder.name, "libgemm.so")
        compiler = shlex.split(f"{os.environ.get('CC', 'cc')} -O3 {os.environ.get('CFLAGS', '')}")
        subprocess.run([*compiler, "-shared", "-fPIC", "-o", library, package / "gemm.c"], check=True)
        if version != "editable":
            build_data["force_include"][str(library)] = "c_gemm_backend/libgemm.so"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
