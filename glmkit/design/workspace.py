"""Per-thread scratch memory for the large temporaries of matrix products.

The allocator returns a large freed array to the operating system, so a temporary that is allocated on
every pass incurs its page faults on every pass.
"""

import threading
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from glmkit._typing import Floats

WORKSPACE_CELLS = 2**21  # only the pages that are written become resident


class _Workspace(threading.local):
    buffer: Floats | None = None


_workspace = _Workspace()


def get_workspace(*shape: int, dtype: DTypeLike = float) -> Floats:
    """Return an uninitialized C-contiguous array that is valid until this thread's next call."""
    if _workspace.buffer is None:
        _workspace.buffer = np.empty(WORKSPACE_CELLS)
    size, buffer = prod(shape), _workspace.buffer.view(dtype)
    return np.empty(shape, dtype) if size > len(buffer) else buffer[:size].reshape(shape)
