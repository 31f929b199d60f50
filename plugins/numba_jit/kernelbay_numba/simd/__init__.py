"""The SIMD layer: vectors and pointers for numba, with the vector width as a parameter.

Routines are numba functions. Their innermost parts are `@inline` functions: plain Python that runs while
the routine compiles, on `Value`s whose operators emit LLVM instructions. There, Python's own `for` and `if`
unroll and specialise, while `loop`, `spans` and `when` become control flow at run time.
No fast-math flag is ever set, so NaN and infinity behave as in NumPy.

In this layer, a dtype is a name such as "float32", and a kind is the numba type of a value.
"""
