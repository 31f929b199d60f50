"""Finding the tensors that another release's pins mean, among those that lowerings add.

Such a tensor is named after its node and its operator, with a number that counts through the whole model, as
in `attention::Softmax23`. So any change to one lowering renumbers all that follow it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_LOWERED = re.compile(r"(.+)::([A-Za-z]+)(\d+)")


class _Name(NamedTuple):
    text: str
    op: str
    number: int


def renumbered(pinned: Iterable[str], tensors: Collection[str]) -> dict[str, str | None]:
    """Today's name for each pinned tensor of a lowered node, or None if the lowering has no such tensor."""
    present = _by_node(tensors)
    names: dict[str, str | None] = {}
    for node, old in _by_node(pinned).items():
        if node in present and not all(name.text in tensors for name in old):
            names.update(_matched(old, present[node]))
    return names


def _by_node(names: Iterable[str]) -> dict[str, list[_Name]]:
    found = defaultdict(list)
    for name in sorted(set(names)):
        if match := _LOWERED.fullmatch(name):
            found[match[1]].append(_Name(name, op=match[2], number=int(match[3])))
    return found


def _matched(old: Sequence[_Name], new: Sequence[_Name]) -> dict[str, str | None]:
    """Pair the names of one node. Its numbers mostly move together, so the commonest shift is believed first.

    Among equals the later tensor wins, since the earlier one is the likelier to be fused into another step.
    """
    pairs = [(before, after) for before in old for after in new if before.op == after.op]
    votes = Counter(after.number - before.number for before, after in pairs)
    pairs.sort(key=lambda pair: (-votes[pair[1].number - pair[0].number], -pair[1].number, -pair[0].number))
    names: dict[str, str | None] = dict.fromkeys(name.text for name in old)
    for before, after in pairs:
        if names[before.text] is None and after.text not in names.values():
            names[before.text] = after.text
    return names
