"""Small models to save, and ways to look at a saved file and to load it in a new process."""

import json
import os
import struct
import subprocess
import sys
from textwrap import dedent

import numpy as np
from onnx import numpy_helper

from onnx_helpers import parse

NETWORK = """
network (int64[batch, length] ids) => (float[batch, length, 24] y, float[batch, length, 32] hidden) {
    embedded = Gather(table, ids)
    product = MatMul(embedded, w1)
    hidden = Relu(product)
    y = MatMul(hidden, w2)
}"""


def with_weights(text, seed=0, **shapes):
    model = parse(text)
    rng = np.random.default_rng(seed)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    return model


def network(seed=0):
    """It is one native tape, with a table that is read as it is and two weights that are packed."""
    return with_weights(NETWORK, seed, table=(50, 16), w1=(16, 32), w2=(32, 24))


def ids(batch=2, length=9):
    return {"ids": np.arange(batch * length).reshape(batch, length) % 50}


def assert_same(got, expected, tolerance=0.0):
    assert list(got) == list(expected)
    for name, wanted in expected.items():
        if tolerance:
            atol = tolerance * np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(got[name], wanted, rtol=0, atol=atol, strict=True, err_msg=name)
        elif isinstance(wanted, np.ndarray):
            np.testing.assert_array_equal(got[name], wanted, strict=True, err_msg=name)
        else:
            np.testing.assert_equal(got[name], wanted, err_msg=name)


def sections_of(path):
    """Each section's slice of the file, found as docs/saved-format.md says and without Kernelbay."""
    contents = path.read_bytes()
    (index_offset,) = struct.unpack_from("<Q", contents, 16)
    sections = json.loads(contents[index_offset:])["sections"]
    slices = {name: slice(own["offset"], own["offset"] + own["size"]) for name, own in sections.items()}
    return slices | {"index": slice(index_offset, len(contents))}


def flip_a_bit(path, position):
    with open(path, "r+b") as file:
        file.seek(position)
        (byte,) = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ 1]))


_PRELUDE = """
import sys, warnings

class Uninstalled:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in {uninstalled!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Uninstalled())
warnings.simplefilter("error")
import numpy as np
import kernelbay
"""


def in_new_process(script, folder, uninstalled=(), **environment):
    """Run a script in `folder`, with warnings as errors, and give what it prints."""
    done = subprocess.run(
        [sys.executable, "-B", "-c", _PRELUDE.format(uninstalled=tuple(uninstalled)) + dedent(script)],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_without_compiler(path, feeds, threads=2, **environment):
    """The outputs in a process that has neither numba nor onnx, and whose cache folder cannot be made."""
    np.savez(path.parent / "feeds.npz", **feeds)
    script = f"""
    model = kernelbay.Runtime(threads={threads}).load_saved({path.name!r})
    np.savez("outputs.npz", **model.run(dict(np.load("feeds.npz"))))
    """
    in_new_process(script, path.parent, ("numba", "onnx"), KERNELBAY_CACHE_DIR=path / "cache", **environment)
    with np.load(path.parent / "outputs.npz") as outputs:
        return dict(outputs)
