"""The code that runs on the GPU.

Most routines come from a factory, which takes what the code is specialised on and returns a plain function
for a machine to compile. Sizes and strides are never specialised on: they are the routine's arguments.

Every float constant is a float32, since a Python float would turn the arithmetic around it into float64.
"""
