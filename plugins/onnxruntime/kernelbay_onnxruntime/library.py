"""ONNX Runtime's C++ classes, imported with its telemetry off.

Its Python `InferenceSession` would not do. `kernelbay.onnx.replace_onnxruntime` makes that class run on
Kernelbay, which would hand the group back here without end.
"""

import os

from kernelbay.native import delaying_forks

# ONNX Runtime reads this as it is imported. Whoever wants its telemetry sets the variable to 0.
_is_telemetry_off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") != "0"

with delaying_forks():
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as native

if _is_telemetry_off:  # The program may have imported it earlier.
    onnxruntime.disable_telemetry_events()

PROVIDER = "CPUExecutionProvider"

__all__ = ["PROVIDER", "native", "onnxruntime"]
