"""Public names for graph rules, which a plugin offers through `kernelbay_rewrites`."""

from kernelbay.graph.dataflow import Apply, Value
from kernelbay.graph.patterns import constant, either, node, number
from kernelbay.graph.rules import Rule, rule

__all__ = ["Apply", "Rule", "Value", "constant", "either", "node", "number", "rule"]
