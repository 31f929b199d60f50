"""The rules that a model is planned with, and those that its user switched off."""

from collections.abc import Collection, Sequence

from kernelbay.errors import ArgumentError, suggestion
from kernelbay.rewrite.builtin import RULES
from kernelbay.rewrite.builtin.narrowing import narrowing_rules
from kernelbay.rewrite.rules import Rule
from kernelbay.tracing.tracer import TRACING_RULES

# These passes have no pattern, but are switched off by name as rules are.
DECOMPOSITION = "decomposition"
WIDENING = "widening"
VIEWS = "views"
CONCAT_IN_PLACE = "concat_in_place"


class RuleSet:
    """Plugins' rules run first, so that they see the graph before the built-in ones have fused it."""

    def __init__(self, plugin_rules: Sequence[Rule], weights: str, disabled: Collection[str]) -> None:
        offered = (*plugin_rules, *RULES, *narrowing_rules(weights))
        pattern_rules = [rule.name for rule in offered]
        self.names = (*TRACING_RULES, DECOMPOSITION, WIDENING, *pattern_rules, VIEWS, CONCAT_IN_PLACE)
        """All that can be switched off, in the order in which they run."""
        self.disabled = _checked_names(disabled, self.names)
        self.enabled = [rule for rule in offered if rule.name not in self.disabled]

    def is_on(self, name: str) -> bool:
        return name not in self.disabled


def _checked_names(disabled: Collection[str], names: Sequence[str]) -> frozenset[str]:
    if isinstance(disabled, str):
        raise ArgumentError(f"`disable` takes a list of rule names, as in [{disabled!r}]")
    for name in disabled:
        if name not in names:
            hint = suggestion(str(name), names)
            raise ArgumentError(f"no rule {name!r}: there are {', '.join(names)}{hint}")
    return frozenset(disabled)
