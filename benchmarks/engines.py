"""Kernelbay and its peers at their best, behind one function from feeds to a list of outputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness import OURS, THREADS

Run = Callable[[Mapping[str, Any]], list[Any]]
ORT, OPTIMISED, OPENVINO = "onnxruntime", "onnxruntime, optimised file", "openvino"


def load(engine: str, path: Path | str, only_feeds: Mapping[str, Any] | None = None, **options: Any) -> Run:
    """With `only_feeds`, no other shapes will come, which OpenVINO gains by knowing."""
    if engine == OURS:
        from kernelbay import Runtime

        model = Runtime(threads=THREADS, **options).load(path)
        return lambda feeds: list(model.run(feeds).values())
    if engine == OPENVINO:
        import openvino

        core = openvino.Core()
        graph = core.read_model(path)
        if only_feeds:
            graph.reshape({name: list(value.shape) for name, value in only_feeds.items()})
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": THREADS,
            "PERFORMANCE_HINT": "LATENCY",
        }
        request = core.compile_model(graph, "CPU", settings).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True).values())
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)
