"""The limits and ticks of an axis of ratios, or of differences on the link scale."""

import math

import numpy as np
lazy from matplotlib.axis import Axis

from glmkit._extras import require
from glmkit._typing import Floats

_MAX_LOG_RATIO = math.log(1e4)  # the axis limit; bounds beyond it are clipped


def set_ratio_ticks(axis: Axis, log_limits: tuple[float, float]) -> None:
    """Label a logarithmic `axis` with round ratios."""
    ticks = _choose_ratio_ticks(*np.exp(log_limits))
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.minorticks_off()


def compute_limits(link_values: Floats, as_ratios: bool) -> tuple[float, float]:
    """Return limits on the link scale that include zero and the finite `link_values`."""
    finite_values = np.append(link_values[np.isfinite(link_values)], 0.0)
    if as_ratios:
        finite_values = np.clip(finite_values, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    span = np.ptp(finite_values) or 1.0
    # A wider margin makes an unbounded interval visibly longer than the others.
    left_margin, right_margin = (
        span * (0.2 if bound in link_values else 0.05) for bound in (-np.inf, np.inf)
    )
    return finite_values.min() - left_margin, finite_values.max() + right_margin


def _choose_ratio_ticks(lower: float, upper: float) -> Floats:
    """Return about six round ratios between `lower` and `upper`, including 1."""
    if upper / lower < 5:
        ticks = 1 + require("matplotlib.ticker", "plot").MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(
            lower - 1, upper - 1
        )
        return ticks[(ticks >= lower) & (ticks <= upper)]
    for multiples, exponent_step in (((1, 2, 5), 1), ((1, 3), 1), ((1,), 1), ((1,), 2)):
        ticks = np.outer(10.0 ** np.arange(-6, 7, exponent_step), multiples).ravel()
        if len(ticks := ticks[(ticks >= lower) & (ticks <= upper)]) <= 6:
            break
    return ticks
