"""What calibration learns of a tensor: each channel's range, mean and spread."""

import numpy as np

from kernelbay.tensors import Array


class ChannelStatistics:
    """Sums up tensors of any shape that have the same channels."""

    def __init__(self, channels: int) -> None:
        self.count = 0
        """How many values of each channel were seen."""
        self.low = np.zeros(channels)
        self.high = np.zeros(channels)
        """The range includes 0, which is what padding holds."""
        self.mean = np.zeros(channels)
        self._squared_deviations = np.zeros(channels)

    def add(self, tensor: Array, axis: int) -> None:
        rows = np.moveaxis(tensor, axis, -1).reshape(-1, len(self.mean))
        if not len(rows):
            return
        with np.errstate(all="ignore"):
            self.low = np.minimum(self.low, rows.min(axis=0))
            self.high = np.maximum(self.high, rows.max(axis=0))
            mean = rows.mean(axis=0)
            deviations = rows - mean
            # Sums about each tensor's own mean stay accurate where a mean is large beside the spread.
            shift = mean - self.mean
            total = self.count + len(rows)
            self._squared_deviations += np.square(deviations, out=deviations).sum(axis=0)
            self._squared_deviations += shift**2 * (self.count * len(rows) / total)
            self.mean += shift * (len(rows) / total)
            self.count = total

    @property
    def deviation(self) -> Array:
        return np.sqrt(self._squared_deviations / self.count)

    @property
    def is_usable(self) -> bool:
        """Whether there were values, and all were finite."""
        sums = (self.low, self.high, self._squared_deviations)
        return self.count > 0 and all(np.isfinite(values).all() for values in sums)
