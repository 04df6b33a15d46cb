"""The estimated intercepts of the groups."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit._typing import Floats
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.mixed.likelihood import RandomInterceptLikelihood
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.random_intercept import RandomIntercept


class GroupEffects(NamedTuple):
    """Each group's conditional mode, with its identifier."""

    labels: pd.Index[Any]
    values: Floats
    errors: Floats  # conditional standard deviations
    gradients: Floats | None = None  # in the working parameters; not saved, as they reveal the groups' rows

    @classmethod
    def build_zero(cls, parameter_count: int) -> GroupEffects:
        """Build one group whose intercept is known to be zero."""
        return cls(pd.RangeIndex(1), np.zeros(1), np.zeros(1), np.zeros((1, parameter_count)))


def group_effects(fit: BaseFit, alpha: float = 0.05) -> pd.DataFrame:
    """Each group's random intercept, on the link scale: its most probable value given the fit and its rows.

    Parameters
    ----------
    alpha : float
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        By group: ``estimate``, ``std_error``, ``conf_low`` and ``conf_high``. The estimates are shrunk
        towards zero. Their errors take the model's parameters as known, as those of R's ``ranef`` do.
    """
    labels, values, errors, _ = get_group_effects(fit)
    half_width = -special.ndtri(check_alpha(alpha) / 2) * errors
    columns = {"estimate": values, "std_error": errors}
    return pd.DataFrame(columns | {"conf_low": values - half_width, "conf_high": values + half_width}, labels)


def get_random_intercept(fit: BaseFit) -> RandomIntercept:
    if fit.model.random_intercept is None:
        raise GlmkitError("This needs a model with a random intercept. Add (1 | group) to the formula.")
    return fit.model.random_intercept


def get_group_effects(fit: BaseFit) -> GroupEffects:
    get_random_intercept(fit)
    if fit.training is None and "group_effects" not in fit.results:
        raise GlmkitError(
            "This needs the groups' effects, which a saved or pooled model does not hold. Save the fit with "
            "include_groups=True (--include-groups), or predict with random_effects='marginal'."
        )
    return fit.results.get_or_compute("group_effects", lambda: _compute_group_effects(fit))


@configure_numerics()
def _compute_group_effects(fit: BaseFit) -> GroupEffects:
    likelihood, frame = fit.estimate.limiting_likelihood, fit.observations.frame
    assert (
        isinstance(likelihood, RandomInterceptLikelihood) and frame is not None and frame.groups is not None
    )
    codes, values, variances, gradients = likelihood.find_conditional_modes(fit.estimate.coef)
    is_positive = get_random_intercept(fit).sd > 0
    errors = np.sqrt(variances * fit.dispersion)
    return GroupEffects(
        frame.groups.labels[codes], values * is_positive + 0.0, errors * is_positive, gradients
    )
