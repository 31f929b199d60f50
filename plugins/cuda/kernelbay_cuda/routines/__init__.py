"""The code that runs on the GPU.

A factory takes what the code is specialised on, and returns a plain function for a machine to compile.
Sizes and strides are arguments. Every float constant is a float32, since a Python one would turn the
arithmetic around it into float64.
"""
