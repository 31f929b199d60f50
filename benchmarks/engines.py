"""Kernelbay and its peers at their best, behind one function from feeds to a list of outputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness import OURS, THREADS

Run = Callable[[Mapping[str, Any]], list[Any]]
ORT = "onnxruntime"
OPTIMISED = "onnxruntime, optimised file"
OPENVINO = "openvino"
OPENVINO_AS_IT_COMES = "openvino, as it comes"
"""It computes in bfloat16 where the processor has that."""


def load(engine: str, path: Path | str, only_feeds: Mapping[str, Any] | None = None, **options: Any) -> Run:
    """Load a model in an engine, importing no other. `options` are for Kernelbay's `Runtime`.

    `only_feeds` promises that no other shapes will come, which OpenVINO gains by knowing.
    """
    if engine == OURS:
        return _load_kernelbay(path, options)
    if engine in (OPENVINO, OPENVINO_AS_IT_COMES):
        return _load_openvino(path, only_feeds, in_float32=engine == OPENVINO)
    return _load_onnxruntime(path)


def _load_kernelbay(path: Path | str, options: Mapping[str, Any]) -> Run:
    from kernelbay import Runtime

    model = Runtime(threads=THREADS, **options).load(path)
    return lambda feeds: list(model.run(feeds).values())


def _load_openvino(path: Path | str, only_feeds: Mapping[str, Any] | None, *, in_float32: bool) -> Run:
    import openvino

    core = openvino.Core()
    graph = core.read_model(path)
    if only_feeds:
        graph.reshape({name: list(value.shape) for name, value in only_feeds.items()})
    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    if in_float32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).values())


def _load_onnxruntime(path: Path | str) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    settings.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)
