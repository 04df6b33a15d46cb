"""Profile-likelihood intervals and tests of single contrasts, for ordinary, penalized and separated fits.

Contrasts are rows of weights on an estimate's working parameters. Statistics are twice the fall in the
(penalized) log-likelihood, over the dispersion. Bounds and tests never share a batch, so neither depends
on whether the other was requested.
"""

from collections.abc import Iterator

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.threads import configure_numerics
from glmkit.errors import ConvergenceWarning, warn
from glmkit.profile.solver import ProfileSolver
from glmkit.progress import Progress
from glmkit.separation.detection import LimitingModel
from glmkit.solver.estimate import Estimate


def compute_profile_bounds(
    estimate: Estimate, contrasts: Floats, critical: Floats | float, dispersion: float = 1.0
) -> Floats:
    """Find where each contrast's statistic reaches ``critical``², as (contrasts, 2).

    A side on which the likelihood never falls has an infinite bound.
    """
    critical = np.broadcast_to(critical, len(contrasts))
    signs, sides = _compute_signs(estimate, contrasts), np.array([-1.0, 1.0])
    bounds = np.tile(sides * np.inf, (len(contrasts), 1))
    if not dispersion > 0:  # an exact fit
        return bounds * np.nan
    is_finite = signs[:, None] * sides <= 0
    with configure_numerics(), Progress("Profile likelihood", int(is_finite.sum())) as progress:
        for indices, limiting_model in _group_by_limiting_model(estimate, contrasts, signs):
            for value in np.unique(critical[indices]).tolist():
                rows, columns = np.nonzero(is_finite[indices] & (critical[indices, None] == value))
                solver = ProfileSolver(estimate, limiting_model, value**2 / 2, dispersion, progress)
                endpoints = solver.solve(
                    contrasts[indices[rows]] * sides[columns, None], np.full(len(rows), np.nan)
                )
                is_infinite = estimate.likelihood.is_diverging(endpoints.coef)
                bounds[indices[rows], columns] = sides[columns] * np.where(
                    is_infinite, np.inf, endpoints.value
                )
    warn_of_failures(np.isnan(bounds), "bounds")
    return bounds


def compute_profile_statistics(
    estimate: Estimate, contrasts: Floats, values: Floats | float, dispersion: float = 1.0
) -> Floats:
    """Compute the statistic for each contrast, alone, being at its value."""
    signs, statistics = _compute_signs(estimate, contrasts), np.zeros(len(contrasts))
    if not dispersion > 0:
        return statistics * np.nan
    targets = statistics + values
    with configure_numerics(), Progress("Profile likelihood", int(np.isfinite(signs).sum())) as progress:
        for indices, limiting_model in _group_by_limiting_model(estimate, contrasts, signs):
            solver = ProfileSolver(estimate, limiting_model, 0.0, dispersion, progress)
            statistics[indices] = 2 * np.maximum(
                solver.solve(contrasts[indices], targets[indices]).increase, 0
            )
    warn_of_failures(np.isnan(statistics), "tests")
    return statistics


def _compute_signs(estimate: Estimate, contrasts: Floats) -> Floats:
    limiting_model = estimate.limiting_model
    return limiting_model.recession.compute_signs(contrasts) if limiting_model else np.zeros(len(contrasts))


def _group_by_limiting_model(
    estimate: Estimate, contrasts: Floats, signs: Floats
) -> Iterator[tuple[Ints, LimitingModel | None]]:
    """Group the determined contrasts. Fixing an infinite one brings some separated rows back."""
    if len(finite := np.flatnonzero(signs == 0)):
        yield finite, estimate.limiting_model
    groups: dict[bytes, tuple[list[int], LimitingModel]] = {}
    for index in np.flatnonzero(np.abs(signs) == 1).tolist():
        assert estimate.limiting_model
        limiting_model = estimate.limiting_model.apply_constraints(contrasts[index][None])
        if len(limiting_model.separated.rows) == len(estimate.limiting_model.separated.rows):
            continue  # its sign was within rounding of undetermined, and its profile is flat
        groups.setdefault(np.array(limiting_model.separated).tobytes(), ([], limiting_model))[0].append(index)
    for indices, limiting_model in groups.values():
        yield np.array(indices), limiting_model


def warn_of_failures(has_failed: Bools, results: str) -> None:
    if count := np.count_nonzero(has_failed):
        message = f"{count} profile-likelihood {results} could not be computed, and are NaN."
        warn(f"{message} Wald's are available with method='wald'.", ConvergenceWarning)
