"""Saved models: one file with a model's graph, packed weights, plans and machine code."""
