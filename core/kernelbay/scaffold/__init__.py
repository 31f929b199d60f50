"""A new backend's package, written from the files in `template/`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

from packaging.version import Version

from kernelbay.errors import ArgumentError
from kernelbay.files import write_file
from kernelbay.version import __version__

_TAKEN_NAMES = ("ref", "numba", "cuda", "onnxruntime")
"""A package of a new backend with one of these names would take the place of one of ours."""

# Each file of the package, with its template. `$name` and the like are filled in, in both.
_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "tests/test_backend.py": "test_backend.py.in",
}


class _Kind(NamedTuple):
    """What sets one kind of package apart."""

    files: dict[str, str]
    requirement: str = "numpy"
    build_hook: str = ""


_KINDS = {
    "numpy": _Kind({"src/$module/__init__.py": "numpy/backend.py.in"}),
    "simd": _Kind(
        {"src/$module/__init__.py": "simd/backend.py.in", "src/$module/routines.py": "simd/routines.py.in"},
        requirement="kernelbay-numba>=$version",
    ),
    "c": _Kind(
        {
            "src/$module/__init__.py": "c/backend.py.in",
            "src/$module/steps.c": "c/steps.c.in",
            "hatch_build.py": "c/hatch_build.py.in",
        },
        build_hook="\n[tool.hatch.build.targets.wheel.hooks.custom]  # hatch_build.py\n",
    ),
}


def write_package(name: str, folder: Path, kind: str) -> list[Path]:
    """Write the package of a backend into a new or empty folder, and return the paths of its files."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise ArgumentError(f"a backend's name is lower-case words joined by - or _, got {name!r}")
    if name in _TAKEN_NAMES:
        raise ArgumentError(f"{name!r} is the name of a built-in backend")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArgumentError(f"{folder} exists and is not an empty folder; nothing was written")
    release = Version(__version__)
    fields = {
        "name": name,
        "package": f"kernelbay-{name.replace('_', '-')}",
        "module": f"kernelbay_{name.replace('-', '_')}",
        "version": f"{release.major}.{release.minor}",
    }
    own = _KINDS[kind]
    fields |= {"requirement": Template(own.requirement).substitute(fields), "build_hook": own.build_hook}
    written = []
    for target, source in (_FILES | own.files).items():
        path = folder / Template(target).substitute(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        template = Template((files(__name__) / "template" / source).read_text("utf-8"))
        write_file(path, template.substitute(fields).encode())
        written.append(path)
    return written
