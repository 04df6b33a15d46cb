"""Predictions with a random intercept: given a group's own, or averaged over the population of groups."""

from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import Block
from glmkit.design.matrix import Coding
from glmkit.errors import GlmkitError
from glmkit.inference.group_effects import GroupEffects, get_group_effects
from glmkit.mixed.marginal_means import compute_marginal_means
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.observations.observations import is_distributed

RANDOM_EFFECT_CHOICES = ("marginal", "conditional", "zero")


class RowIntercepts(NamedTuple):
    """The intercepts on which predictions are conditional."""

    indices: Ints  # of each row's group in `effects`; -1 if its intercept is integrated out
    effects: GroupEffects


def check_random_effects(model: Model, random_effects: str, data: object) -> None:
    if random_effects not in RANDOM_EFFECT_CHOICES:
        raise GlmkitError(f"random_effects is one of {RANDOM_EFFECT_CHOICES}, not {random_effects!r}.")
    if random_effects != "marginal" and not model.random_intercept:
        raise GlmkitError(f"random_effects={random_effects!r} needs a model with (1 | group). Leave it out.")
    if random_effects != "marginal" and is_distributed(data):
        raise GlmkitError(
            f"random_effects={random_effects!r} needs rows in memory. Compute the Dask table first, or use "
            "random_effects='marginal'."
        )


def find_row_intercepts(
    fit: BaseFit, data: object, random_effects: str, complete: Bools | None, row_count: int, errors: bool
) -> RowIntercepts | None:
    """Look up the intercept of each of the ``row_count`` complete rows of ``data``, or of the fit's table."""
    if random_effects == "marginal":
        return None
    if random_effects == "zero":
        return RowIntercepts(np.zeros(row_count, int), GroupEffects.build_zero(len(fit.model.coef)))
    effects, spec = get_group_effects(fit), fit.model.metadata.spec
    if errors and effects.gradients is None:
        raise GlmkitError(
            "Intervals of conditional predictions need the training rows, which a saved model does not hold. "
            "Leave out interval, or fit the model again."
        )
    if data is None:
        assert fit.observations.frame is not None
        data = fit.observations.frame.table
    assert spec is not None
    codes, labels = spec.evaluate_groups(data)
    indices = np.append(effects.labels.get_indexer(labels), -1)[codes]
    return RowIntercepts(indices if complete is None else indices[complete], effects)


class InterceptPredictor(NamedTuple):
    """Turns predictions of the fixed effects into predictions with the random intercept."""

    model: Model
    coding: Coding
    scale: str
    effects: GroupEffects | None

    def adjust_chunk(
        self, X: Block, indices: Ints | None, eta: Floats, variance: Floats | None
    ) -> tuple[Floats, Floats, Floats | None]:
        """Return the predictions, and their values and variances on the link scale."""
        model, effects, link = self.model, self.effects, self.model.metadata.family.link
        assert model.random_intercept
        is_known = np.zeros(X.shape[0], bool) if indices is None else indices >= 0
        if effects and indices is not None:
            eta = eta + effects.values[indices] * is_known
            if variance is not None:
                variance = variance + self._compute_effect_variances(X, effects, indices) * is_known
        if self.scale == "link" or link.name == "identity":
            return eta, eta, variance

        marginal = compute_marginal_means(link, eta, model.coef[-1])
        values = np.where(is_known, link.mean(eta), marginal.mean)
        if variance is None:
            return values, eta, None
        # The delta method, for the link of the marginal mean as a function of η and σ.
        stored = self.coding.expand_coefficients(model.covariance[-1:, :-1])
        by_eta, by_sd = marginal.first, marginal.by_sd
        mean_variance = by_eta**2 * variance + 2 * by_eta * by_sd * X.multiply_coefficients(stored)
        mean_variance += by_sd**2 * model.covariance[-1, -1]
        marginal_eta = link.predictor(marginal.mean)
        marginal_variance = mean_variance / link.derivatives(marginal_eta)[0] ** 2
        is_marginal = ~is_known & np.isfinite(marginal_variance)  # otherwise the mean rounds to its bound
        return (
            values,
            np.where(is_marginal, marginal_eta, eta),
            np.where(is_marginal, marginal_variance, variance),
        )

    def _compute_effect_variances(self, X: Block, effects: GroupEffects, indices: Ints) -> Floats:
        """Compute what a group's effect adds to η's mean squared error (Booth and Hobert 1998)."""
        assert effects.gradients is not None
        gradients, count = effects.gradients[indices], self.model.coefficient_count
        sums = gradients.copy()
        sums[:, :count] += 2 * X.multiply_coefficients(self.coding.expand_coefficients(np.eye(count))).T
        return np.asarray(effects.errors[indices] ** 2 + np.vecdot(gradients @ self.model.covariance, sums))
