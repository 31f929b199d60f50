"""Writing a file that the user named."""

import os
import shutil
from pathlib import Path


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file with `content`. If that fails, as on a full disk, the file stays as it was."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():  # A device or a pipe, such as /dev/stdout, is not replaced.
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                path.open("ab").close()  # This raises if the file is write-protected.
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Some file systems report a lack of space only now.
        partial.replace(path)
    except BaseException:
        if partial.exists():
            partial.unlink()
        raise
