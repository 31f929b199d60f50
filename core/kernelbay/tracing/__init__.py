"""Following a graph with symbolic sizes, and folding whatever is known before a run."""
