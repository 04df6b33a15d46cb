"""Profile likelihoods of averages, and of their differences and ratios."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.threads import configure_numerics
from glmkit.effects.averages import AverageFunction, Scenario
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.subgroups import Subgroups
from glmkit.families.links import LINKS, Link
from glmkit.profile.intervals import compute_profile_statistics, warn_of_failures
from glmkit.profile.nonlinear import NonlinearProfiler
from glmkit.tolerances import PROFILE_CONSTRAINT_ERROR, PROFILE_WALD_MARGIN


class Measure(NamedTuple):
    """A result of `compute_averages` less its ``baseline``, both on the scale of ``link``."""

    result: int
    baseline: int | None = None
    link: Link = LINKS["identity"]
    limits: tuple[float, float] = (-np.inf, np.inf)  # its range, on that scale


class MeasureProfiles:
    """The `Profiles` of measures in one fit, flattened from (measures, subgroups, outcomes).

    ``estimates`` and ``df`` have that shape. The estimates are on the measures' own scales.
    """

    def __init__(
        self,
        observed: ObservedValues,
        scenarios: Sequence[Scenario],
        subgroups: Subgroups,
        measures: Sequence[Measure],
        estimates: Floats,
        df: Floats,
    ) -> None:
        self.fit, self.measures, self.estimates = observed.fit, measures, estimates.ravel()
        self.df, self._shape = df.ravel(), estimates.shape
        self._limits = np.repeat([measure.limits for measure in measures], estimates[0].size, axis=0)
        self._function = AverageFunction(observed, scenarios, subgroups)
        self._profiler = NonlinearProfiler(self.fit.profiled_estimate, self._evaluate, self.fit.dispersion)

    def compute_bounds(self, critical: Floats) -> Floats:
        estimates, limits = self.estimates[:, None], self._limits
        # An estimate at one end of its range, as under separation, is its own bound on that side.
        is_open = np.column_stack([estimates > limits[:, :1], estimates < limits[:, 1:]])
        bounds = np.where(is_open, np.nan, estimates)
        for value in np.unique(critical).tolist():
            indices, sides = np.nonzero(is_open & (critical[:, None] == value))
            bounds[indices, sides] = self._profiler.compute_bounds(indices, 2.0 * sides - 1, value)
        warn_of_failures(np.isnan(bounds[is_open]), "bounds")
        return np.clip(bounds, limits[:, :1], limits[:, 1:])

    def compute_roots(self, indices: Ints, targets: Floats) -> Floats:
        distances = self.estimates[indices] - targets
        statistics, is_pending = np.where(distances == 0, 0.0, np.nan), np.abs(distances) > 0
        fit, outcomes = self.fit, np.unravel_index(indices, self._shape)[2]
        contrasts = self._build_null_contrasts(indices) * (is_pending & (targets == 0))[:, None]
        if (is_linear := contrasts.any(axis=1)).any():
            distinct, inverse = np.unique(contrasts[is_linear], axis=0, return_inverse=True)
            statistics[is_linear] = compute_profile_statistics(
                fit.profiled_estimate, distinct, 0.0, fit.dispersion
            )[inverse]
        # The probability of a middle ordinal class is not monotone in η, so its effect has other zeros.
        is_middle = is_linear & (outcomes > 0) & (outcomes < self._shape[2] - 1)
        is_factored = is_middle & (fit.model.recession is None)
        is_direct = (is_pending & ~is_linear) | (is_middle & ~is_factored)
        others = np.full(len(indices), np.inf)
        others[is_direct] = self._profiler.compute_statistics(indices[is_direct], targets[is_direct])
        if is_factored.any():
            others[is_factored] = self._test_quotients(
                indices[is_factored], contrasts[is_factored], statistics[is_factored]
            )
        warn_of_failures(np.isnan(others), "tests")
        statistics = np.where(
            is_linear, np.minimum(statistics, others), np.where(is_direct, others, statistics)
        )
        return np.copysign(np.sqrt(statistics), distances)

    def _build_null_contrasts(self, indices: Ints) -> Floats:
        """Build the working contrast whose being zero implies no effect; zeros where there is none."""
        model, contrasts = self.fit.model, np.zeros((len(self.measures), len(self.fit.model.aliased)))
        for contrast, measure in zip(contrasts, () if model.metadata.has_classes else self.measures):
            if (null_contrast := self._function.find_null_contrast(*measure[:2])) is not None:
                contrast[:] = null_contrast
        return model.to_working_contrasts(contrasts)[np.unravel_index(indices, self._shape)[0]]

    def _test_quotients(self, indices: Ints, contrasts: Floats, contrast_statistics: Floats) -> Floats:
        """Test each measure over its contrast for being zero; inf if the contrast's zero is far nearer."""

        def evaluate(problems: Ints, coef: Floats) -> tuple[Floats, Floats]:
            values, gradients = self._evaluate(indices[problems], coef)
            divisors = np.vecdot(contrasts[problems], coef)
            return values / divisors, (
                gradients - (values / divisors)[:, None] * contrasts[problems]
            ) / divisors[:, None]

        estimate, statistics = self.fit.profiled_estimate, np.full(len(indices), np.inf)
        with configure_numerics():
            values, gradients = evaluate(np.arange(len(indices)), np.tile(estimate.coef, (len(indices), 1)))
            wald = values**2 / np.vecdot(gradients @ estimate.covariance, gradients)
        is_near = np.sqrt(wald) < np.sqrt(contrast_statistics) + PROFILE_WALD_MARGIN
        problems = np.flatnonzero(is_near & (contrast_statistics > PROFILE_CONSTRAINT_ERROR))  # else 0/0
        profiler = NonlinearProfiler(estimate, evaluate, self.fit.dispersion)
        statistics[problems] = profiler.compute_statistics(problems, np.zeros(len(problems)))
        return statistics

    def _evaluate(self, indices: Ints, coef: Floats) -> tuple[Floats, Floats]:
        """Compute each measure in ``indices``, and its working gradient, at its own row of ``coef``."""
        positions, subgroups, outcomes = np.unravel_index(indices, self._shape)
        measures = [self.measures[position] for position in positions]
        terms = [
            (problem, result, sign)
            for problem, measure in enumerate(measures)
            for result, sign in ((measure.result, 1), (measure.baseline, -1))
            if result is not None
        ]
        problems, results, signs = np.array(terms).T
        means, gradients = self._function.evaluate(
            results, subgroups[problems], outcomes[problems], coef[problems]
        )
        for link in {measure.link for measure in measures}:
            mask = np.array([measure.link is link for measure in measures])[problems]
            if link.name == "log":  # a ratio of two negative means is that of their absolute values
                means[mask], gradients[mask] = (
                    np.log(np.abs(means[mask])),
                    gradients[mask] / means[mask, None],
                )
            elif link.name != "identity":
                means[mask] = link.predictor(means[mask])
                gradients[mask] /= link.derivatives(means[mask])[0][:, None]
        starts = np.flatnonzero(signs == 1)
        gradients = np.add.reduceat(signs[:, None] * gradients, starts)
        return np.add.reduceat(signs * means, starts), self.fit.model.to_working_contrasts(gradients)
