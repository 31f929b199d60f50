"""From a model's graph to plans, which are plain data. `pipeline.py` lists the passes."""
