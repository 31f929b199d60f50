"""A new backend's package, written from the files in `template/`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from packaging.version import Version

from kernelbay.errors import ArgumentError
from kernelbay.files import write_file
from kernelbay.version import __version__

_TAKEN_NAMES = ("ref", "numba", "cuda")
"""A package of a new backend with one of these names would take the place of one of ours."""

# Each file of the package, with its template. `$name` and the like are filled in, in both.
_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "src/$module/__init__.py": "backend.py.in",
    "tests/test_backend.py": "test_backend.py.in",
}


def write_package(name: str, folder: Path) -> list[Path]:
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
    written = []
    for target, source in _FILES.items():
        path = folder / Template(target).substitute(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        template = Template((files(__name__) / "template" / source).read_text("utf-8"))
        write_file(path, template.substitute(fields).encode())
        written.append(path)
    return written
