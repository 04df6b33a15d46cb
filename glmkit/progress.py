"""A progress bar that is displayed after a delay, and only in a terminal or a notebook."""

import sys
import threading
import time
from functools import cache
from typing import Self

lazy from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 2.0


@cache
def _create_bar_type() -> type[tqdm]:
    """Subclass `tqdm` so that a bar starts no monitor thread and takes no multiprocessing lock."""
    return type("ProgressBar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


class Progress:
    """A context manager that counts completed steps. The display delay is measured from ``began``."""

    def __init__(self, description: str, total: int | None = None) -> None:
        self.description, self.total = description, total
        self.start_time = time.monotonic()
        self._bar: tqdm | None = None

    def advance(self, count: int = 1) -> None:
        if self._bar is None:
            self._bar = _create_bar_type()(
                desc=self.description,
                total=self.total,
                leave=False,
                delay=max(self.start_time + DISPLAY_DELAY_SECONDS - time.monotonic(), 0),
                disable=False if "ipykernel" in sys.modules else None,  # None: unless stderr is a terminal
            )
        self._bar.update(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
