"""Attention for a few queries, as a decoder has for each new token. Its time goes into reading the cache.

So all the queries that share a head of keys and values meet it together, and it is read once, in order. The
cache is cut into parts for the threads. Each part has its own softmax, and a second step merges them.
"""

from typing import NamedTuple

from kernelbay import OutOfRangeError
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.arguments import Elements, Real, Word, Words, flat
from kernelbay_numba.steps.heads import Heads
from kernelbay_numba.target import Target

FEW_QUERIES = 4
"""For more queries than this, it pays to pack the keys and values for the micro-kernel."""
CHUNK = 32
"""So many keys are scored at a time, and then their values are weighed."""

# The parts follow from the number of keys alone, so that the result does not depend on the threads.
_KEYS_IN_TWO_PARTS = 1024
_MOST_PARTS = 32
# Reading an element from memory takes as long as so many simple operations on one that is in cache.
_COST_OF_READING = 4


class FewQueries(NamedTuple):
    """The operands, and which keys each query sees.

    A query stands at its number plus `past`. It sees the keys from `left` before to `right` after that.
    """

    q: Heads
    k: Heads
    v: Heads
    mask: Heads
    hidden: Heads
    """If given, the score of a key is replaced by `fill` where this is not 0."""
    y: Heads
    lengths: Words
    """If given, each batch entry's number of keys. Its queries are then the last of them."""
    scale: Real
    cap: Real
    fill: Real
    mask_hides: Word
    """Whether the mask is 0 for a hidden key. If not, it is added to the scores."""
    zeroes_hidden: Word
    """Whether a query that sees no key gives 0, and not NaN."""
    zeroes_nan: Word
    """Whether a query whose weights are NaN gives 0."""
    batch: Word
    key_heads: Word
    group: Word
    """The number of heads that share one head of keys and values."""
    queries: Word
    keys: Word
    visible: Word
    """No query sees a key from here on."""
    key_size: Word
    value_size: Word
    past: Word
    left: Word
    right: Word


class FewQueriesArguments(NamedTuple):
    """An item of the first step is one part of one head of keys. One of the second step is a whole head."""

    problem: FewQueries
    partials: Elements
    """For each item and each of its queries: a vector of the peak score, a vector whose lanes add up to the
    softmax's denominator, and the weighted sum of values."""
    partial_size: Word
    parts: Word
    items_per_task: Word


def add_few_queries(launch: NativeLaunch, target: Target, problem: FewQueries) -> None:
    lanes = target.isa.lanes("float32")
    heads = problem.batch * problem.key_heads
    rows = problem.group * problem.queries
    parts = min(2 * ceil_div(problem.visible, _KEYS_IN_TWO_PARTS), _MOST_PARTS)
    items = heads * parts
    partial_size = 2 * lanes + round_up(problem.value_size, lanes)
    partial_elements = items * rows * partial_size

    cache_elements = heads * problem.visible * (problem.key_size + problem.value_size)
    is_shared = target.task_count(cache_elements * _COST_OF_READING) > 1
    attending = FewQueriesArguments(
        problem=problem,
        partials=launch.reserve(4 * partial_elements),
        partial_size=partial_size,
        parts=parts,
        items_per_task=1 if is_shared else items,
    )

    def error(length: int) -> OutOfRangeError:
        return OutOfRangeError(f"nonpad_kv_seqlen holds {length}, which is outside [0, {problem.keys}]")

    attend = target.routine("few_queries.attend")
    launch.add(Step(attend, flat(attending), items if is_shared else 1, 4 * rows * CHUNK, error))
    merging = attending._replace(items_per_task=ceil_div(heads, target.task_count(partial_elements)))
    merge = target.routine("few_queries.merge")
    launch.add(Step(merge, flat(merging), tasks=ceil_div(heads, merging.items_per_task)))
    launch.routine = f"attention_float32_1x{CHUNK}_{target.isa.name}"
