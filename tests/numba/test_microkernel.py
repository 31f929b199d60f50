"""The micro-kernel against its contract, at every edge that a tile implies."""

import ctypes
import struct
from itertools import product

import numpy as np
import pytest

from kernelbay.ops import round_up
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.isa import INSTRUCTION_SETS
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.target import host_isa

GUARD = 12345
KERNELS = [
    pytest.param(
        *(isa, tile, dtype),
        id=f"{isa.name}-{tile.rows}x{tile.vectors}-{dtype}",
        marks=() if (isa, dtype) == (host_isa(), "float32") else pytest.mark.slow,
    )
    for isa in INSTRUCTION_SETS
    if not isa.has_vnni or isa == host_isa()  # in floats, a row with VNNI is the same as the one without
    for tile, dtype in product(isa.tiles, ["float32", "float64"])
]


@pytest.mark.parametrize(("isa", "tile", "dtype"), KERNELS)
def test_every_edge(runtime, isa, tile, dtype):
    address = address_of(runtime.cache_dir, "microkernel.multiply", isa, dtype, tile, "strided")
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)

    def multiply(*fields, **named):
        panel = MicrokernelArguments(*fields, **named)
        function(struct.pack("".join("d" if type(field) is float else "q" for field in panel), *panel))

    lanes, random = isa.lanes(dtype), np.random.default_rng(0)
    width, most_rows, depths = tile.vectors * lanes, 3 * max(tile.rows, 8), range(1, 2 * isa.unroll + 2)
    # Small whole numbers make every sum exact.
    a, b, bias, addend = (
        random.integers(-4, 5, shape).astype(dtype)
        for shape in [(most_rows, depths[-1]), (depths[-1], width), width, (most_rows + 1, width + 1)]
    )
    epilogues = list(product([1.0, -0.5], [False, True], ["none", "apart", "in place"]))
    for rows, columns in product(range(1, most_rows + 1), range(1, width + 1)):
        sample = zip(random.choice(depths, 2), random.permutation(len(epilogues)))
        for depth, number in product(depths, range(len(epilogues))) if columns == width else sample:
            alpha, has_bias, added = epilogues[number]
            panel = np.full((depth, round_up(columns, lanes)), np.nan, dtype)  # padding must not show
            panel[:, :columns] = b[:depth, :columns]
            c, expected = np.full((2, *addend.shape), GUARD, dtype)
            expected[:rows, :columns] = alpha * (a[:rows, :depth] @ b[:depth, :columns])
            expected[:rows, :columns] += (
                has_bias * bias[:columns] + (added != "none") * addend[:rows, :columns]
            )
            bounds = (-9.0, 7.0) if (rows + columns) % 3 == 0 else (-np.inf, np.inf)
            expected[:rows, :columns] = expected[:rows, :columns].clip(*bounds)
            if added == "in place":
                c[:rows, :columns] = addend[:rows, :columns]
            multiply(
                *(a.ctypes.data, a.shape[1], panel.ctypes.data, panel.shape[1], c.ctypes.data, c.shape[1]),
                *(rows, columns, depth, alpha, has_bias * bias.ctypes.data),
                {"none": 0, "apart": addend.ctypes.data, "in place": c.ctypes.data}[added],
                low=bounds[0],
                high=bounds[1],
                ahead_bytes=panel.nbytes,
            )
            assert np.array_equal(c, expected), (rows, columns, depth, epilogues[number])
