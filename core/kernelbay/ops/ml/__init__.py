"""The models that the operators of `ai.onnx.ml` carry in their attributes, each in one checked form.

ONNX has three encodings of a tree ensemble, and leaves much about scores and labels to convention. Those
questions are settled here, once, so that every backend's kernels start from the same tables.
"""
