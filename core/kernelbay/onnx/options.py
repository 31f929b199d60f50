"""`SessionOptions` and `RunOptions`, for programs that do not import ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from kernelbay.errors import ArgumentError
from kernelbay.onnx.errors import also


class GraphOptimizationLevel(IntEnum):
    """ONNX Runtime's levels. Kernelbay's rewrites are the same at each."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """ONNX Runtime's modes. Kernelbay runs one step at a time in both."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(kw_only=True, eq=False)
class Additions:
    """What is added to session options by method calls. ONNX Runtime's options cannot show it."""

    initializers: dict[str, Any] = field(default_factory=dict)
    external_initializers: dict[str, Any] = field(default_factory=dict)
    external_files: dict[str, memoryview] = field(default_factory=dict)
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    operator_libraries: list[str] = field(default_factory=list)

    def changes_models(self) -> bool:
        """Whether anything here can replace a model's weights or fix its sizes."""
        weights = self.initializers or self.external_initializers or self.external_files
        return bool(weights or self.sizes_by_name or self.sizes_by_denotation)

    def add_initializer(self, name: str, value: Any) -> None:
        """Use `value`, an `OrtValue` or an array, for the initialiser `name` of any model that has one."""
        self.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """Use `values` for initialisers that the model keeps in other files, which then need not exist."""
        if len(names) != len(values):
            raise ArgumentError(f"each of the {len(names)} names needs a value, got {len(values)} values")
        self.external_initializers.update(zip(names, values))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Use `buffers` as the contents of the model's external data files."""
        if not len(names) == len(buffers) == len(lengths):
            raise ArgumentError(
                f"each of the {len(names)} names needs a buffer and a length, "
                f"got {len(buffers)} buffers and {len(lengths)} lengths"
            )
        for name, buffer, length in zip(names, buffers, lengths):
            self.external_files[name] = memoryview(buffer).cast("B")[:length]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix the inputs' dynamic sizes that have this label."""
        self.sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fix the inputs' sizes that have this denotation, such as "DATA_BATCH"."""
        self.sizes_by_denotation[denotation.upper()] = int(size)

    def register_custom_ops_library(self, path: str) -> None:
        """Kernelbay cannot load such a library, and says so when the session is made."""
        self.operator_libraries.append(path)


@dataclass(eq=False)
class SessionOptions(Additions):
    """The options of `onnxruntime.SessionOptions` that mean something here.

    Others may be assigned. They concern ONNX Runtime's own workings, and have no effect.
    """

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Set one of ONNX Runtime's config entries. A session says if it cannot meet one that matters."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value of an entry that was set."""
        return _entry(self._entries, key)

    def has_providers(self) -> bool:
        """False, since these options choose no providers."""
        return False


@dataclass(eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given this object."""

    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Set one of ONNX Runtime's config entries for a run. None has an effect here."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value of an entry that was set."""
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise also(ArgumentError(f"the options have no entry {key!r}"), RuntimeError)
    return entries[key]
