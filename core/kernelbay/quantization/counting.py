"""Progress through a search, whose length becomes known only as it goes."""

from collections.abc import Callable


class WorkCounter:
    """Tells a `progress` function of the pieces of work done and expected. Neither number ever falls."""

    def __init__(self, progress: Callable[[int, int], object]) -> None:
        self._progress = progress
        self._done = 0
        self._expected = 0

    def expect(self, pieces: int) -> None:
        """Make sure that the total has room for so many more pieces."""
        self._expected = max(self._expected, self._done + pieces + 1)
        self._progress(self._done, self._expected)

    def advance(self) -> None:
        self._done += 1
        self.expect(0)

    def finish(self) -> None:
        self._progress(self._expected, self._expected)
