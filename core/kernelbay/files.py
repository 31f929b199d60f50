"""Writing a file that the user named."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file with `content`. If that fails, as on a full disk, the file stays as it was."""
    path = Path(path)
    with _naming(path):
        if _is_special(path):  # A device or a pipe, such as /dev/stdout, is not replaced.
            path.write_bytes(content)
        else:
            with _replacement(path.resolve()) as file:
                file.write(content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which takes the name only when the block has ended well. The old one is never written."""
    path = Path(path)
    with _naming(path):
        if _is_special(path):
            raise OSError("it is a folder, a device or a pipe, and not a file")
        with _replacement(path.resolve()) as file:
            yield file


def _is_special(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _replacement(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                path.open("ab").close()  # This raises if the file is write-protected.
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())  # Some file systems report a lack of space only now.
        partial.replace(path)
    except BaseException:
        if partial.exists():
            partial.unlink()
        raise
