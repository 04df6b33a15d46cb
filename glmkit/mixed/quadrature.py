"""Adaptive quadrature over each group's random intercept.

The intercept is σu for a standard normal u. A group's *joint loss* is the loss of its rows plus u²/2, and its
posterior density of u is proportional to exp(−joint loss). Nodes are the first axis of every array.

Gauss-Hermite rules (Liu and Pierce 1994) suit posteriors that are nearly normal. Small groups with a large σ
have a normal density that is cut off within 1/σ. Those rules would need σ² nodes, and the trapezoidal rule σ.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.design.groups import GroupBoundaries
from glmkit.families import Family, Hessian, RowDerivatives
from glmkit.tolerances import MAX_MODE_ITERATIONS, MAX_NODE_COUNT, MODE_DECREMENT, NEGLIGIBLE_LOG_DENSITY

_MAX_HERMITE_NODE_COUNT = 48
_RANGE_SEARCH_NODE_COUNT = 12  # on each side of the mode


class Posterior(NamedTuple):
    """Each group's posterior of u, as a discrete distribution on its nodes."""

    nodes: Floats  # (nodes, groups)
    probabilities: Floats
    score_sums: Floats  # of each group's rows, in η
    row_scores: Floats  # (nodes, rows), times the rows' weights
    row_information: Floats
    loss: float  # the negative log of the marginal likelihood, summed over the groups

    def compute_mean(self, values: Floats) -> Floats:
        """Compute posterior expectations: (nodes, groups) to (groups,)."""
        return np.asarray(np.einsum("kg,kg->g", self.probabilities, values))


class GroupIntegrand(NamedTuple):
    """The joint losses of a chunk's groups, as functions of u."""

    family: Family
    chunk: Chunk
    boundaries: GroupBoundaries
    eta: Floats  # of the fixed effects and the offset
    sd: float

    def compute_predictor(self, u: Floats) -> Floats:
        """Compute η: (nodes, groups) to (nodes, rows)."""
        eta = self.boundaries.repeat_groups(self.sd * u)
        eta += self.eta
        return eta

    def evaluate_rows(self, u: Floats) -> RowDerivatives:
        """Compute the rows' weighted derivatives, each as (nodes, rows)."""
        chunk, eta = self.chunk, self.compute_predictor(u)[:, None]
        rows = self.family.evaluate_rows(chunk.y, eta, Hessian.OBSERVED, chunk.separated)
        return RowDerivatives._make(chunk.apply_weights(values[:, 0]) for values in rows)

    def find_modes(self, tolerance: float = MODE_DECREMENT) -> tuple[Floats, Floats]:
        """Return the minimizer of each convex joint loss, and the second derivative there."""
        sd, sum_rows, u = self.sd, self.boundaries.sum_rows, np.zeros(len(self.boundaries.starts))
        lower, upper = np.full_like(u, -np.inf), np.full_like(u, np.inf)
        for _ in range(MAX_MODE_ITERATIONS):
            _, score, information = self.evaluate_rows(u[None])
            gradient, precision = u - sd * sum_rows(score[0]), 1 + sd**2 * sum_rows(information[0])
            step = -gradient / precision
            if not np.abs(gradient * step).max() > tolerance**2:
                return u + step, precision
            lower, upper = np.where(gradient < 0, u, lower), np.where(gradient > 0, u, upper)
            if not self.family.is_quadratic:  # an exponential overshoots from below
                max_step = np.maximum(2 / abs(sd), np.abs(u))
                step = np.clip(step, -max_step, max_step)
            # Bisection replaces a step that covers most of the bracket, since Newton's method can cycle.
            u = np.where(np.abs(step) > 0.9 * (upper - lower), (lower + upper) / 2, u + step)
        return u, precision

    def integrate(self, tolerance: float) -> Posterior:
        """Add nodes until the mean error of two exact moments of the posteriors is within ``tolerance``.

        Integration by parts gives E[F′] = 0 and E[(u − mode) F′] = 1 for the joint loss F. The errors are the
        derivatives of the integral's logarithm in the nodes' center and log scale.
        """
        modes, precision = self.find_modes()
        scale, sum_rows = precision**-0.5, self.boundaries.sum_rows
        for u, log_weights in self._generate_rules(modes, scale, tolerance):
            loss, score, information = self.evaluate_rows(u)
            exponents = log_weights - sum_rows(loss) - u * u / 2
            largest, score_sums = exponents.max(axis=0), sum_rows(score)
            probabilities = np.exp(exponents - largest)
            probabilities /= (total := probabilities.sum(axis=0))
            if not probabilities.all():  # the mean can overflow at a node that has no weight
                score_sums[is_negligible := probabilities == 0] = 0.0
                is_negligible = is_negligible.repeat(self.boundaries.sizes, axis=1)
                score[is_negligible] = information[is_negligible] = 0.0
            moments = probabilities * (u - self.sd * score_sums)
            errors = np.abs(moments.sum(axis=0)) * scale + np.abs(np.vecdot(u - modes, moments, axis=0) - 1)
            rounding_errors = 1e-14 * np.abs(largest)
            if not np.mean(errors - rounding_errors) > tolerance:
                break
        marginal_loss = -float((largest + np.log(total / np.sqrt(2 * np.pi))).sum())
        return Posterior(u, probabilities, score_sums, score, information, marginal_loss)

    def _generate_rules(
        self, modes: Floats, scale: Floats, tolerance: float
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield ever finer nodes and log weights, starting with those expected to meet ``tolerance``."""
        digits, posterior_variance = -np.log10(tolerance), self.sd**2 * np.sqrt(np.mean(scale**4))
        node_count = int(np.fmin(3 + digits * (0.5 + 2.2 * posterior_variance), MAX_NODE_COUNT))
        while node_count <= _MAX_HERMITE_NODE_COUNT:
            nodes, log_weights = _compute_hermite_rule(node_count)
            yield modes + scale * nodes[:, None], log_weights[:, None] + np.log(scale)
            node_count = node_count * 3 // 2 + 1
        lower, upper = self._find_range(modes, scale)
        # The length of the range, over that of the narrowest feature of the density.
        resolution = np.max((upper - lower) * (abs(self.sd) + 1 / scale))
        node_count = int(np.fmin(8 + digits / 5 * resolution, MAX_NODE_COUNT))
        while node_count <= MAX_NODE_COUNT:
            u, spacing = np.linspace(lower, upper, node_count, retstep=True)
            yield u, np.asarray(np.log(spacing))
            node_count = node_count * 3 // 2

    def _find_range(self, modes: Floats, scale: Floats) -> Floats:
        """Return the (2, groups) values of u beyond which each posterior density is negligible."""
        max_distance = np.sqrt(2 * NEGLIGIBLE_LOG_DENSITY)  # because the joint loss has F″ ≥ 1
        distances = np.geomspace(scale, max_distance, _RANGE_SEARCH_NODE_COUNT)
        u = (modes + np.array([-distances, distances])).reshape(-1, len(modes))
        joint_loss = self.boundaries.sum_rows(self.evaluate_rows(u).loss) + u * u / 2
        is_inside = joint_loss - np.nanmin(joint_loss, axis=0) < NEGLIGIBLE_LOG_DENSITY
        indices = is_inside.reshape(2, *distances.shape)[:, :-1].sum(axis=1)
        return modes + np.array([[-1.0], [1.0]]) * np.take_along_axis(distances, indices, axis=0)


@cache
def _compute_hermite_rule(node_count: int) -> tuple[Floats, Floats]:
    """Return nodes z and log weights w for which Σ exp(w) f(z) is the integral of f."""
    nodes, weights = special.roots_hermitenorm(node_count)
    return nodes, np.log(weights) + nodes**2 / 2
