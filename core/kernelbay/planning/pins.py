"""Pins: the kernel ids of a plan, kept in a file so that a later load makes the same choices."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from kernelbay.errors import ArgumentError, KernelbayWarning
from kernelbay.files import write_file
from kernelbay.graph.ir import Graph
from kernelbay.graph.order import all_nodes
from kernelbay.planning.renumbering import renumbered
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.registry import Registry
from kernelbay.version import __version__

FORMAT, VERSION = "kernelbay-pins", 1
_MOST_NAMED = 3


class OtherReleasesPins(dict[str, str]):
    """Pins from a file that another release wrote. They may name steps that this one cannot make."""


def pins_of(steps: Iterable[PlannedStep]) -> dict[str, str]:
    """Kernel ids by each step's first output, whose name is unique where a node's need not be."""
    return {step.outputs[0]: step.choice.chosen.id for step in steps if step.can_be_pinned}


def write_pins(path: str | os.PathLike[str], pins: Mapping[str, str]) -> None:
    document = {"format": FORMAT, "version": VERSION, "release": __version__, "kernels": dict(pins)}
    write_file(path, f"{json.dumps(document, indent=1)}\n".encode())


def read_pins(given: object) -> dict[str, str]:
    """Pins from a path or a dict. None gives none."""
    pins = _read(given) if isinstance(given, str | os.PathLike) else given or {}
    if not isinstance(pins, Mapping) or not all(
        isinstance(text, str) for pin in pins.items() for text in pin
    ):
        raise ArgumentError("`pins` takes a path, or a dict from tensor names to kernel ids")
    return OtherReleasesPins(pins) if isinstance(pins, OtherReleasesPins) else dict(pins)


def checked_pins(given: object, graph: Graph, registry: Registry) -> dict[str, str]:
    """As `read_pins`, once each pin names a tensor of the model and an installed kernel."""
    pins = read_pins(given)
    names = {name for node in all_nodes(graph) for name in node.outputs} if pins else set()
    if isinstance(pins, OtherReleasesPins):
        pins = _with_todays_names(pins, set(filter(None, names)))
    for name, kernel in pins.items():
        # A rule names the tensors that it adds after the one that it replaces.
        stems = (name[:end] for end, letter in enumerate(f"{name}#") if letter == "#")
        if names.isdisjoint(stems):
            raise ArgumentError(f"{kernel} is pinned to {name!r}, which no node of this model gives")
        registry.entry(kernel)
    return pins


def stem_of(name: str) -> str:
    """The tensor after which rules have named this one, or else the name itself."""
    return re.sub(r"(#\d+)+$", "", name)


def warn_of_lost_pins(pins: Mapping[str, str]) -> None:
    listed = [f"{name!r} to {kernel}" for name, kernel in pins.items()]
    if len(listed) > _MOST_NAMED:
        listed[_MOST_NAMED:] = [f"and {len(listed) - _MOST_NAMED} more"]
    warnings.warn(
        "these pins are from another release, and name steps that this one does not make: "
        f"{', '.join(listed)}. The other pins hold. Call save_pins again to pin every step",
        KernelbayWarning,
        stacklevel=2,
    )


def _with_todays_names(pins: OtherReleasesPins, tensors: set[str]) -> OtherReleasesPins:
    stems = {name: stem_of(name) for name in pins}
    new_stems = renumbered(stems.values(), tensors)
    kept = OtherReleasesPins()
    lost = {}
    for name, kernel in pins.items():
        stem = new_stems.get(stems[name], stems[name])
        if stem is None:
            lost[name] = kernel
        else:
            kept[stem + name.removeprefix(stems[name])] = kernel
    if lost:
        warn_of_lost_pins(lost)
    return kept


def _read(path: str | os.PathLike[str]) -> dict[str, str]:
    try:
        document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentError(f"cannot read the pins in {path}: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ArgumentError(f'{path} is not a file of pins: it lacks "format": "{FORMAT}"')
    if document.get("version") != VERSION:
        raise ArgumentError(f"{path} has version {document.get('version')!r}; this release reads {VERSION}")
    kernels = document.get("kernels")
    if not isinstance(kernels, dict) or not all(isinstance(kernel, str) for kernel in kernels.values()):
        raise ArgumentError(f"{path}: 'kernels' is not an object from tensor names to kernel ids")
    # Release 0.1.0 did not write its number.
    return kernels if document.get("release") == __version__ else OtherReleasesPins(kernels)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Pins are edited by hand, and `json` would silently drop the first of two for one tensor."""
    unique: dict[str, object] = {}
    for name, value in pairs:
        if name in unique:
            raise ValueError(f"it has {name!r} twice")
        unique[name] = value
    return unique
