"""Groups of nodes for the backends that take them: forming them, and deciding where each one runs."""
