"""How a kernel is written and made ready: its life cycle, native steps and delegates."""
