"""A model's graph as data, and running it node by node."""
