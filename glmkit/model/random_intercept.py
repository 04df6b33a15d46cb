"""What a model keeps of its random intercept, and the small-sample degrees of freedom that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.linalg import solve_symmetric
from glmkit.mixed.likelihood import RandomInterceptLikelihood
from glmkit.model.degrees_of_freedom import ContrastDegreesOfFreedom
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import MAX_GROUP_SD, QUADRATURE_ERROR, ZERO_GROUP_SD

_MAX_FINITE_DF = 1e7  # beyond it, t and z agree to the digits that are reported


class RandomIntercept(NamedTuple):
    """The distribution of the groups' intercepts. It holds no group identifiers."""

    sd: float  # on the link scale; NaN under complete separation, which leaves it undetermined
    group_count: int


@dataclass(frozen=True, eq=False)
class StrataDegreesOfFreedom(ContrastDegreesOfFreedom):
    """Satterthwaite's approximation for the variances from between and from within groups."""

    between_df: float
    within_df: float  # infinite unless the dispersion is estimated

    def compute_from_variances(self, variances: Floats) -> Floats:
        fractions = self.compute_fractions(variances)
        with np.errstate(divide="ignore"):
            df = 1 / (fractions**2 / self.between_df + (1 - fractions) ** 2 / self.within_df)
        return np.where(df < _MAX_FINITE_DF, df, np.inf)


@configure_numerics()
def describe_random_intercept(
    estimate: Estimate, dispersion: float
) -> tuple[RandomIntercept, StrataDegreesOfFreedom]:
    likelihood, coef = estimate.limiting_likelihood, estimate.coef
    assert isinstance(likelihood, RandomInterceptLikelihood)
    relative_sd, group_count = abs(likelihood.get_relative_sd(coef)), likelihood.grouped.group_count
    relative_sd *= relative_sd > ZERO_GROUP_SD
    # Each stratum loses as many degrees of freedom as its rows' leverages add up to.
    information = likelihood.compute_column_moments(coef).split_information(relative_sd)
    [inverse] = solve_symmetric(information.sum(axis=0)[None], np.eye(information.shape[1])[None])
    between_count, within_count = np.einsum("sab,ab->s", information, inverse).tolist()
    within_df = likelihood.observation_count - group_count - within_count
    between_df = group_count - between_count
    if likelihood.restricted_log_likelihood is None:
        # Maximum likelihood underestimates a variance between groups by the factor between_df / group_count.
        # This t distribution has the variance of the inflated statistic.
        between_df = min(between_df, 2 * group_count / (between_count + 2))
    padding = (0, likelihood.layout.auxiliary_count)
    degrees_of_freedom = StrataDegreesOfFreedom(
        np.pad(inverse @ information @ inverse, [(0, 0), padding, padding]),
        max(between_df, 1.0),
        max(within_df, 1.0) if estimate.family.estimates_dispersion else np.inf,
    )
    limiting_model = estimate.limiting_model
    is_undetermined = limiting_model and len(limiting_model.separated.rows) == likelihood.dataset.row_count
    sd = np.nan if is_undetermined else float(relative_sd * np.sqrt(dispersion))
    return RandomIntercept(sd, group_count), degrees_of_freedom


@configure_numerics()
def _is_sd_unbounded(estimate: Estimate) -> bool:
    """Return whether the fit is no worse with all parameters scaled up to a σ of `MAX_GROUP_SD`."""
    coef, layout = estimate.free_coef, estimate.likelihood.layout
    if not layout.auxiliary_count or estimate.likelihood.is_diverging(coef):
        return bool(layout.auxiliary_count)
    [value] = estimate.objective.evaluate(coef[None] * MAX_GROUP_SD / abs(coef[-1])).value
    return bool(value < estimate.value + QUADRATURE_ERROR)


def check_group_variance(estimate: Estimate) -> None:
    """Refuse a fit that did not converge because its standard deviation has no finite estimate."""
    if not estimate.converged and _is_sd_unbounded(estimate):
        raise GlmkitError(
            "The random intercept's variance has no finite estimate: the likelihood still rises at "
            f"group_sd = {MAX_GROUP_SD:g}, because the predictors all but determine the response within "
            "groups. Use penalty=gk.LogF(m), or replace the random intercept with cluster=."
        )
