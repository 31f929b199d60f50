"""Graphs: rewriting, planning and running them."""
