"""The code that numba compiles. Only a miss in the code cache imports these modules.

Each public function takes what its code is specialised on and returns a compiled C function.
"""
