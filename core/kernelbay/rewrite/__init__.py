"""Public names for graph rules, which a plugin offers through `kernelbay_rewrites`."""

from kernelbay.rewrite.patterns import constant, either, node, number
from kernelbay.rewrite.rules import Rule, rule
from kernelbay.tracing.dataflow import Apply, Value

__all__ = ["Apply", "Rule", "Value", "constant", "either", "node", "number", "rule"]
