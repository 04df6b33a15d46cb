"""Special functions of counts, evaluated once for each distinct count."""

from collections.abc import Callable

import numpy as np

from glmkit._typing import Floats


def evaluate_at_counts(function: Callable[[Floats], Floats], counts: Floats) -> Floats:
    """Apply the elementwise ``function``, through a lookup table if ``counts`` are integers that repeat."""
    if (largest := counts.max(initial=0)) < counts.size - 1:
        indices = counts.astype(np.intp)
        if (indices == counts).all():
            smallest = indices.min()
            return function(np.arange(smallest, largest + 1.0))[indices - smallest]
    return function(counts)
