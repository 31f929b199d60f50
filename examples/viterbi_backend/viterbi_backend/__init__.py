"""A new operator with a numba kernel.

tags, scores = runtime.run(Op("Viterbi", domain="com.example"), [emissions, transitions])
"""

import kernelbay
from kernelbay.ops import OpDefinition
from viterbi_backend.definition import viterbi
from viterbi_backend.kernel import LoopOrder, Viterbi


@kernelbay.hookimpl
def kernelbay_ops() -> list[OpDefinition]:
    return [viterbi]


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    return [Viterbi()]


@kernelbay.hookimpl
def kernelbay_perf_records() -> dict[str, type[kernelbay.PerfRecord]]:
    return {"viterbi.loop_order": LoopOrder}
