"""Finding the file that a tensor's external data names, without letting a model read any other file."""

import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath

from kernelbay.errors import ModelError

_MOST_LINKS = 40  # as many as Linux follows
_SHARED_BLOB = re.compile(r"[0-9a-f]{2}/[0-9a-f]{64}")


def external_path(location: str, model_path: Path, label: str) -> Path:
    """The real path of `location`, which must belong to the model. `label` names the data in errors."""
    if not location or "\0" in location:
        raise ModelError(f"{label} is not a file name")
    if PurePosixPath(location).is_absolute() or PureWindowsPath(location).anchor:
        raise ModelError(f"{label} is refused: the location is absolute")
    named = model_path.parent / location
    path = Path(os.path.realpath(named))
    climbs_out = Path(os.path.normpath(location)).parts[:1] == (os.pardir,)
    if climbs_out or not _belongs_to_model(path, model_path):
        raise ModelError(f"{label} is refused: it leaves the model's folder")
    if not os.path.isfile(path):
        raise ModelError(f"{label} is missing: there is no file {str(named)!r}")
    return path


def _belongs_to_model(path: Path, model_path: Path) -> bool:
    """Whether `path` lies under one of the model's folders, or among the blobs of its Hugging Face cache.

    In that cache, `<repository>/snapshots/<revision>/<name>` links to `<repository>/blobs/<etag>`. Since
    huggingface_hub 2.8 that may link on to `blobs/<xx>/<hash>`, a store that all repositories share.
    """
    folders = _folders_of(model_path)
    if any(path.is_relative_to(folder) for folder in folders):
        return True
    repositories = [
        above.parent for folder in folders for above in folder.parents if above.name == "snapshots"
    ] + [folder.parent for folder in folders if folder.name == "blobs"]
    for repository in repositories:
        if path.parent == repository / "blobs":
            return True
        store = repository.parent / "blobs"
        if path.is_relative_to(store) and _SHARED_BLOB.fullmatch(path.relative_to(store).as_posix()):
            return True
    return False


def _folders_of(model_path: Path) -> list[Path]:
    """The real folder of the model's file, and of each link on the way to it."""
    path = model_path
    folders = [path.parent.resolve()]
    while path.is_symlink() and len(folders) <= _MOST_LINKS:
        path = folders[-1] / path.readlink()
        folders.append(path.parent.resolve())
    return folders
