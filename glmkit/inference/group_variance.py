"""Inference on the variance between groups: its intervals, the measures derived from it, and its test."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from glmkit._typing import Floats
from glmkit.design.threads import configure_numerics
from glmkit.errors import ConvergenceWarning, GlmkitError, warn
from glmkit.inference.group_effects import get_random_intercept
from glmkit.mixed.gaussian import GaussianLikelihood, build_ratio_problem
from glmkit.mixed.likelihood import RandomInterceptLikelihood
from glmkit.mixed.variance import VarianceProblem
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.frames import as_frame, as_index
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood

LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def group_variation(fit: BaseFit, alpha: float = 0.05) -> pd.DataFrame:
    """How much the groups differ, with profile-likelihood intervals.

    Parameters
    ----------
    alpha : float
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        The columns ``estimate``, ``conf_low`` and ``conf_high``, and these rows:

        - ``sd``, the random intercept's standard deviation.
        - ``icc``, the intraclass correlation: of the latent variable for a binomial response, and of two
          counts with the data's average for a count.
        - ``median_odds_ratio`` (or ``median_rate_ratio``, or ``median_hazard_ratio``), the median ratio
          between two random groups, the higher against the lower.
    """
    sd, family = get_random_intercept(fit).sd, fit.family
    bounds = fit.results.get_or_compute(
        ("group_bounds", check_alpha(alpha)), lambda: _compute_bounds(fit, alpha)
    )
    sds, relative_sds = np.column_stack([[sd, sd / np.sqrt(fit.dispersion)], bounds])
    with np.errstate(all="ignore"):
        rows = {"sd": sds, "icc": _compute_intraclass_correlation(fit, relative_sds**2)}
        if family.ratio:
            rows[f"median_{family.ratio.replace(' ', '_')}"] = np.exp(np.sqrt(2) * special.ndtri(0.75) * sds)
    return pd.DataFrame(
        list(rows.values()), as_index(list(rows), "measure"), ["estimate", "conf_low", "conf_high"]
    )


def group_test(fit: BaseFit) -> pd.DataFrame:
    """Test that the random intercept's variance is zero, by the (restricted) likelihood ratio.

    Zero is on the boundary of the variance's range, so the statistic is zero with probability ½, and χ² on
    one degree of freedom otherwise (Self and Liang 1987).

    Returns
    -------
    DataFrame
        One row, with ``statistic``, ``df``, ``p_value`` and ``test`` as in `anova`.
    """
    statistic, grouping = get_zero_statistic(fit), fit.model.metadata.grouping
    assert grouping is not None
    columns = {"statistic": statistic, "df": 1, "p_value": compute_boundary_p_value(statistic, 0)}
    items = [(name, np.array([value])) for name, value in columns.items()]
    return as_frame(as_index([grouping.name], "term"), [*items, ("test", ["boundary LR chi-square"])])


def compute_boundary_p_value(statistic: float, df: int) -> float:
    """Compute the p-value of one parameter on its boundary and ``df`` others, from the mixture of two χ²."""
    boundary_p_value = special.chdtrc(df, statistic) if df else float(statistic == 0)
    return float(boundary_p_value + special.chdtrc(df + 1, statistic)) / 2


def get_zero_statistic(fit: BaseFit) -> float:
    """Return the likelihood-ratio statistic of a variance of zero."""
    sd = get_random_intercept(fit).sd

    def compute_statistic() -> float:
        if not (sd > 0 and fit.model.has_standard_errors):
            return 0.0 if sd == 0 else np.nan
        if fit.family.is_quadratic:
            with configure_numerics():
                return _build_problem(fit).compute_zero_statistic()
        specification = replace(fit.specification, likelihood=ExponentialFamilyLikelihood)
        null = BaseFit.from_observations(specification, fit.observations)
        return max(2 * (fit.penalized_llf - null.penalized_llf), 0.0) if null.converged else np.nan

    return fit.results.get_or_compute("group_statistic", compute_statistic)


def compute_comparable_llf(fit: BaseFit) -> float:
    """Return a log-likelihood that compares fixed effects: for REML, the maximum of the ordinary one."""
    likelihood = fit.estimate.likelihood
    if not isinstance(likelihood, GaussianLikelihood):
        return fit.llf
    with configure_numerics():
        return likelihood.compute_log_likelihood(is_restricted=False)


def have_same_groups(first: BaseFit, second: BaseFit) -> bool:
    """Return whether fits to the same rows have random intercepts for the same partition, or both none."""
    if not (first.model.random_intercept and second.model.random_intercept):
        return not (first.model.random_intercept or second.model.random_intercept)
    left, right = (
        fit.observations.dataset.gather_chunks(lambda chunk: (chunk.groups,))[0] for fit in (first, second)
    )
    return np.array_equal(pd.factorize(left)[0], pd.factorize(right)[0])


def _build_problem(fit: BaseFit) -> VarianceProblem:
    likelihood = fit.estimate.limiting_likelihood
    assert isinstance(likelihood, RandomInterceptLikelihood)
    return likelihood.build_variance_problem(fit.estimate)


@configure_numerics()
def _compute_bounds(fit: BaseFit, alpha: float) -> Floats:
    """Compute the bounds of σ, and those of σ over the root of the dispersion."""
    if np.isnan(statistic := get_zero_statistic(fit)):
        return np.full((2, 2), np.nan)
    problem, critical = _build_problem(fit), -float(special.ndtri(alpha / 2))
    problems = [problem, build_ratio_problem(problem)] if fit.family.is_quadratic else [problem]
    bounds = np.array([each.compute_bounds(critical, statistic) for each in problems])[[0, -1]]
    if np.isnan(bounds).any():
        warn("A profile-likelihood bound of group_sd could not be computed, and is NaN.", ConvergenceWarning)
    return bounds


def _compute_intraclass_correlation(fit: BaseFit, variances: Floats) -> Floats:
    if fit.family.link_name != "log":
        return 1 / (1 + LATENT_VARIANCES.get(fit.family.link_name, 1.0) / variances)
    # The variances between and within groups, over the squared mean (Leckie and others 2020).
    within = fit.totals.weight / fit.totals.statistic[0] + np.exp(variances) / (fit.theta or np.inf)
    return np.asarray(1 / (1 + within / np.expm1(variances)))


def compute_explained_variances(fit: BaseFit) -> dict[str, float]:
    """Compute the marginal and the conditional R² on the link scale (Nakagawa and others 2017)."""
    estimate, totals, link = fit.estimate, fit.totals, fit.family.link_name
    if fit.model.recession:
        raise GlmkitError("r_squared() needs finite estimates. On separated data, use penalty=gk.LogF(m).")
    stored_coef = estimate.likelihood.expand_coefficients(estimate.coef[None])
    [eta, weights] = estimate.dataset.gather_chunks(
        lambda chunk: (chunk.compute_predictor(stored_coef, offset=False)[0, 0], chunk.get_weights())
    )
    fixed = float(np.cov(eta, aweights=weights, ddof=0))
    explained = fixed + get_random_intercept(fit).sd ** 2
    residual = LATENT_VARIANCES.get(link, fit.dispersion)
    if link == "log":
        residual = np.log1p(totals.weight / totals.statistic[0] + 1 / (fit.theta or np.inf))
    return {"marginal": fixed / (explained + residual), "conditional": explained / (explained + residual)}
