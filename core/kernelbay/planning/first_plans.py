"""A template's first plan has weights to pack and may have code to compile. Other threads help with both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from kernelbay.devices.device import HOST
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import replay_of
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.kernels.tape import Tape
from kernelbay.planning.families import Family
from kernelbay.planning.packs import PackRequest
from kernelbay.progress import before_compiling
from kernelbay.side_by_side import SideBySide
from kernelbay.tracing.sizes import Sizes

_BYTES_WORTH_THREADS = 4 * 2**20
_MOST_PACKING_THREADS = 4
"""Each holds one weight and its temporaries in memory, and more threads would only wait for that memory."""
_COMPILING_THREADS = 8
"""Most of them wait, since many kernels need the same routines. The backend keeps to its cores."""


@contextmanager
def helped_by_threads(families: Sequence[Family], sizes: Sizes, dispatcher: Dispatcher) -> Iterator[None]:
    """Wraps the planning of these families, which then finds its packs made and its routines under way."""
    new = [family for family in families if family.is_new]
    threads = dispatcher.threads
    if threads == 1 or not new or not new[0].packed_weights.can_be_shared_out:
        yield
        return
    requests = _largest_first([request for family in new for request in family.first_packs(sizes)])
    # A pack lasts only while something holds it, which the results do until the block has ended.
    with SideBySide(partial(new[0].packed_weights.pack, request) for request in requests) as packing:
        if sum(request.constant_bytes for request in requests) >= _BYTES_WORTH_THREADS:
            packing.recruit(min(threads, _MOST_PACKING_THREADS) - 1)
            packing.take_part()
    # With a warm cache nothing is compiled, and then no thread is started.
    launches = [partial(family.rehearse, sizes) for family in new]
    rehearsals = SideBySide([partial(_rehearse_replay, dispatcher), *launches])
    with rehearsals, before_compiling(partial(rehearsals.recruit, _COMPILING_THREADS)):
        yield


def _rehearse_replay(dispatcher: Dispatcher) -> None:
    """What replays the plan has routines too, which would otherwise be compiled last and alone."""
    no_tensors = np.zeros((1, 0, 2), np.int64)
    (tape,) = Tape.of(NativeLaunch(), dispatcher.threads, inputs=0, locations=no_tensors)
    replay_of(tape, dispatcher.context(HOST.name))


def _largest_first(requests: Sequence[PackRequest]) -> list[PackRequest]:
    """Each pack once. With the small ones last, the threads finish together."""
    distinct = {request.key: request for request in requests}
    return sorted(distinct.values(), key=lambda request: -request.constant_bytes)
