"""The mean response over a normal random intercept, and its derivatives."""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.families.links import Link


class MarginalMeans(NamedTuple):
    """E[h(η + σu)] for the inverse link h and a standard normal u."""

    mean: Floats
    first: Floats  # derivatives in η
    second: Floats
    by_sd: Floats  # of the mean in σ
    first_by_sd: Floats


def compute_marginal_means(link: Link, eta: Floats, sd: float) -> MarginalMeans:
    if link.name == "log":
        mean = np.exp(eta + sd**2 / 2)
        return MarginalMeans(mean, mean, mean, sd * mean, sd * mean)
    if link.name == "identity" or not abs(sd) > 0:
        return MarginalMeans(link.mean(eta), *link.derivatives(eta), np.zeros_like(eta), np.zeros_like(eta))
    # The trapezoidal rule converges exponentially at any σ, unlike Gauss-Hermite's. In its tail the
    # inverse link is an exponential, which moves the integrand's mode by σ.
    step = min(0.75, 0.35 / abs(sd))
    half_count = int((7 + min(abs(sd), 3)) / step)
    nodes = step * np.arange(-half_count, half_count + 1)
    weights = np.exp(-(nodes**2) / 2)
    sums = np.zeros((4, *eta.shape))
    for node, weight in zip(nodes, weights / weights.sum()):
        first, second = link.derivatives(shifted := eta + sd * float(node))
        for total, values in zip(sums, (link.mean(shifted), first, second, node * second)):
            total += weight * values
    mean, first, second, first_by_sd = sums
    return MarginalMeans(np.minimum(mean, 1.0), first, second, sd * second, first_by_sd)
