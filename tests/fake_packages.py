"""Plugins laid out as pip would install them."""

RELU = """
import numpy as np, kernelbay
@kernelbay.kernel("Relu", dtypes=["float32"], priority=200)
def relu(x):
    return np.{}(x, 0)
@kernelbay.hookimpl
def kernelbay_kernels():
    return [relu]
"""
LOSES_NAN, WRONG = RELU.format("fmax"), RELU.format("minimum")


def install(site, package, backend, source):
    """`package` is the module's name too, so it must differ between the tests of one process."""
    info = site / f"{package}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[kernelbay.backends]\n{backend} = {package}\n")
    (site / f"{package}.py").write_text(source)
    return site
