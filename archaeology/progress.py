"""The callback through which long operations report their progress."""

from collections.abc import Callable

type ProgressCallback = Callable[[int, int], None]  # Completed work and total work, in the same unit.
