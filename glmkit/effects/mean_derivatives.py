"""Each kind of model's mean in each row, with its derivatives in the linear predictors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.effects.ordinal import compute_densities, difference_by_class
from glmkit.families import Ordinal
from glmkit.mixed.marginal_means import compute_marginal_means
from glmkit.model.model import Model


class MeanDerivatives(NamedTuple):
    """The mean in each row, and its derivatives with respect to the m linear predictors."""

    mean: Floats  # (outcomes, rows)
    jacobian: Floats  # (outcomes, m, rows)
    multiply_hessian: Callable[[Floats], Floats]  # by a direction of shape (m, rows)
    divergent_count: int  # rows whose η is infinite
    densities: tuple[Floats, Floats] | None = None  # F′ and F″ at an ordinal model's thresholds
    by_group_sd: tuple[Floats, Floats] | None = None  # of `mean` and `jacobian`, if σ is a parameter
    # Converts sums of `densities` to (outcomes, thresholds) derivatives.
    distribute_thresholds: Callable[[Floats], Floats] = lambda sums: difference_by_class(np.diag(sums))


def differentiate_marginal_means(
    model: Model, eta: Floats, limits: Floats, is_divergent: Bools | None
) -> MeanDerivatives:
    """Integrate over the random intercept, except in the rows whose means are at their ``limits``."""
    is_divergent = np.zeros(eta.shape[1], bool) if is_divergent is None else is_divergent
    mean, *derivatives = compute_marginal_means(model.metadata.family.link, eta, model.coef[-1])
    first, second, by_sd, first_by_sd = np.where(is_divergent, 0.0, derivatives)
    return MeanDerivatives(
        np.where(is_divergent | np.isnan(limits), limits, mean),
        first[None],
        lambda direction: (second * direction)[None],
        int(is_divergent.sum()),
        by_group_sd=(by_sd, first_by_sd) if model.auxiliary_count else None,
    )


def differentiate_cumulative_link(
    probabilities: Floats, densities: tuple[Floats, Floats], divergent_count: int
) -> MeanDerivatives:
    first, second = (difference_by_class(density)[:, None] for density in densities)
    return MeanDerivatives(
        probabilities, -first, lambda direction: second * direction, divergent_count, densities
    )


def differentiate_ordinal_class(
    family: Ordinal, cut_points: Floats, eta: Floats, outcome: int
) -> MeanDerivatives:
    """Differentiate one class's probability, which needs only the thresholds around it."""
    adjacent = slice(max(outcome - 1, 0), outcome + 1)
    signs = np.where(np.arange(len(cut_points))[adjacent] == outcome, 1.0, -1.0)
    bounds = cut_points[adjacent, None] - eta
    probability = family.evaluate_classes(cut_points[adjacent], bounds).probability[outcome - adjacent.start]
    first, second = densities = compute_densities(family, bounds)
    return MeanDerivatives(
        probability[None],
        (-signs @ first)[None, None],
        lambda direction: (signs @ second * direction)[None],
        0,
        densities,
        distribute_thresholds=lambda sums: (
            (signs * sums)[None] @ np.eye(len(signs), len(cut_points), adjacent.start)
        ),
    )


def differentiate_softmax(
    probabilities: Floats, divergent_count: int, outcome: int | None
) -> MeanDerivatives:
    """Differentiate the probability of the class ``outcome``, or of every class if that is None."""
    classes = slice(None) if outcome is None else slice(outcome, outcome + 1)
    selected, others = probabilities[classes, None], probabilities[1:]
    log_jacobian = np.eye(len(probabilities))[classes, 1:, None] - others

    def multiply_hessian(direction: Floats) -> Floats:
        others_change = others * (direction - (others * direction).sum(axis=0))
        return selected * (
            (log_jacobian * direction).sum(axis=1, keepdims=True) * log_jacobian - others_change
        )

    return MeanDerivatives(probabilities[classes], selected * log_jacobian, multiply_hessian, divergent_count)
