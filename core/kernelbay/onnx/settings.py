"""What a session's options mean for one model, and what in them Kernelbay cannot do."""

from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto, TensorProto

from kernelbay.devices.intake import host_array
from kernelbay.errors import ArgumentError, ModelError, ShapeError
from kernelbay.loading.values import ValueReader
from kernelbay.onnx import peer, probing, recording
from kernelbay.onnx.errors import UnsupportedSessionError
from kernelbay.onnx.options import Additions
from kernelbay.onnx.source import ModelSource, external_tensors, stored_tensors
from kernelbay.onnx.values import contents_of
from kernelbay.ops.precision import HIGHEST, PRECISION_NAMES
from kernelbay.tensors import Array

PRECISION_ENTRY = "kernelbay.precision"
"""The config entry that asks for a precision. ONNX Runtime itself passes over it."""

# Most config entries steer ONNX Runtime's memory, threads and optimiser, or let it be less exact, and can be
# passed over. These tables hold the others, each with the value that asks for nothing.

_ENTRIES_THAT_CHANGE_THE_MODEL = {
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.gqa_value_layout": "BNSH",
}

# Under these, ONNX Runtime would write a file about a probe, or would not run it.
_ENTRIES_THAT_SPOIL_A_PROBE = {
    "session.collect_node_memory_stats_to_file": "",
    "session.disable_cpu_ep_fallback": "0",
    "session.compile_only": "0",
}

_ENTRIES_THAT_ASK_FOR_EXTRAS = {
    **_ENTRIES_THAT_SPOIL_A_PROBE,
    "session.set_denormal_as_zero": "0",
    "session.optimized_model_filepath": "",
    "session.record_ep_graph_assignment_info": "0",
    "ep.context_enable": "0",
}


@dataclass(frozen=True)
class Settings:
    """The options of one session, in Kernelbay's terms."""

    threads: int = 0
    """Zero leaves the count to the runtime."""
    precision: str = HIGHEST
    profile_prefix: str | None = None
    """How the name of the profile's file begins, or None for no profile."""
    initializers: dict[str, Array] = field(default_factory=dict)
    """Values that replace the model's own."""
    input_sizes: dict[str, dict[int, int]] = field(default_factory=dict)
    """Dynamic sizes that are fixed, by input and axis."""


def settings_for(source: ModelSource, options: Any) -> Settings:
    """`options` is None, Kernelbay's `SessionOptions` or ONNX Runtime's."""
    if source.is_ort_format:
        raise UnsupportedSessionError(f"{source} is in the .ort format, which only ONNX Runtime reads")
    if options is None:
        return Settings()
    additions = _known_additions(options)
    if entries := _entries_set(options, _ENTRIES_THAT_CHANGE_THE_MODEL):
        raise UnsupportedSessionError(f"Kernelbay does not support {entries[0]}")

    outline = None
    if additions is None:
        if entries := _entries_set(options, _ENTRIES_THAT_SPOIL_A_PROBE):
            raise UnsupportedSessionError(f"Kernelbay does not support {entries[0]}")
        outline = source.outline()
        additions = probing.probed_additions(options, outline)
    initializers, input_sizes = {}, {}
    if additions.changes_models():
        outline = outline or source.outline()
        initializers, input_sizes = _initializers(additions, outline), _input_sizes(additions, outline)
    return Settings(
        threads=max(options.intra_op_num_threads, 0),
        precision=_precision(options),
        profile_prefix=options.profile_file_prefix if options.enable_profiling else None,
        initializers=initializers,
        input_sizes=input_sizes,
    )


def unmet_requests(options: Any) -> list[str]:
    """What the options ask for beside the model's results, and Kernelbay does not do."""
    if options is None:
        return []
    additions = _known_additions(options) or Additions()
    requests = _entries_set(options, _ENTRIES_THAT_ASK_FOR_EXTRAS)
    if options.optimized_model_filepath:
        requests.append(f"optimized_model_filepath={options.optimized_model_filepath!r}")
    requests += [f"the custom operator library {path!r}" for path in additions.operator_libraries]
    return requests


def _known_additions(options: Any) -> Additions | None:
    """What was added to the options, or None if that takes a probe."""
    if isinstance(options, Additions):
        return options
    if peer.onnxruntime() is None or not isinstance(options, peer.onnxruntime().SessionOptions):
        raise ArgumentError(f"`sess_options` takes a SessionOptions, got {type(options).__name__}")
    return recording.recorded_additions(options)


def _precision(options: Any) -> str:
    try:
        precision: str = options.get_session_config_entry(PRECISION_ENTRY)
    except RuntimeError:  # there is no such entry
        return HIGHEST
    if precision not in PRECISION_NAMES:
        names = " or ".join(map(repr, PRECISION_NAMES))
        raise ArgumentError(f"the config entry {PRECISION_ENTRY} takes {names}, got {precision!r}")
    return precision


def _entries_set(options: Any, neutral_values: dict[str, str]) -> list[str]:
    found = []
    for key, neutral in neutral_values.items():
        try:
            value = options.get_session_config_entry(key)
        except RuntimeError:  # there is no such entry
            continue
        if value not in (neutral, ""):
            found.append(f"the config entry {key}={value!r}")
    return found


def _initializers(additions: Additions, outline: ModelProto) -> dict[str, Array]:
    """Where several kinds of addition give a value, the later in this function holds, as in ONNX Runtime."""
    external = external_tensors(outline.graph)
    for name in additions.external_initializers:
        if name not in external:
            raise ArgumentError(
                f"the options replace {name!r}, which is no external initialiser of the model"
            )
    values = dict(additions.external_initializers)
    if additions.external_files:
        for name, tensor in external.items():
            if name not in values:
                values[name] = _from_files_in_memory(tensor, additions.external_files)
    # One options object may serve several models, so a name that this model lacks is no fault.
    names = {name for name, _ in stored_tensors(outline.graph)}
    values.update((name, value) for name, value in additions.initializers.items() if name in names)
    return {name: host_array(contents_of(value), f"initialiser {name!r}") for name, value in values.items()}


def _from_files_in_memory(tensor: TensorProto, files: dict[str, memoryview]) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    offset, length = fields.get("offset") or "0", fields.get("length") or "0"
    if location not in files:
        raise ModelError(f"tensor {tensor.name!r} lies in {location!r}, but the options hold {sorted(files)}")
    if not offset.isdecimal() or not length.isdecimal():
        raise ModelError(f"tensor {tensor.name!r} has offset {offset!r} and length {length!r}")
    data = files[location][int(offset) :]
    if int(length):
        data = data[: int(length)]
    inline = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
    return ValueReader().array(inline)


def _input_sizes(additions: Additions, outline: ModelProto) -> dict[str, dict[int, int]]:
    sizes: dict[str, dict[int, int]] = {}
    for value in outline.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            size = additions.sizes_by_name.get(dim.dim_param)
            if size is None:
                size = additions.sizes_by_denotation.get(dim.denotation.upper())
            if size is None:
                continue
            if dim.HasField("dim_value") and dim.dim_value >= 0 and dim.dim_value != size:
                raise ShapeError(
                    f"the options set axis {axis} of input {value.name!r} to {size}, "
                    f"but the model fixes it at {dim.dim_value}"
                )
            sizes.setdefault(value.name, {})[axis] = size
    return sizes
