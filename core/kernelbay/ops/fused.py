"""Fused operators, which rewrites make. Each carries its decomposition, so no backend has to know it."""

from kernelbay.ops.definition import OpDefinition


def definitions() -> list[OpDefinition]:
    return []
