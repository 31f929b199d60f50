import numpy as np

import kernelbay


@kernelbay.kernel("LeakyRelu", dtypes=["float32"])
def leaky_relu(x: kernelbay.Array, *, alpha: float) -> kernelbay.Array:
    return np.where(x < 0, alpha * x, x)


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    return [leaky_relu]
