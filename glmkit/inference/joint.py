"""Tests of several constraints at once, which `anova`, `hypothesis` and `compare` share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NotRequired, TypedDict

import numpy as np
from scipy import special

from glmkit._typing import Floats, Ints
from glmkit.design.dependence import is_well_conditioned
from glmkit.errors import GlmkitError, warn
from glmkit.inference.pooled import combine_likelihood_ratios, combine_wald_statistics
from glmkit.linalg import solve_symmetric
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.profile.refit import compute_likelihood_ratios
from glmkit.profile.restriction import Restriction


class TestTable(TypedDict):
    statistic: Floats
    df: Ints
    p_value: Floats
    test: str
    denominator_df: NotRequired[Floats]
    estimate: NotRequired[Floats]
    std_error: NotRequired[Floats]


def choose_test(fit: BaseFit, test: str | None) -> str:
    """Return ``"lr"`` or ``"wald"``: ``test`` if the fit supports it, and by default the more accurate."""
    model = fit.model
    if test not in (None, "lr", "wald"):
        raise GlmkitError(f"test is 'lr' (likelihood ratio) or 'wald', not {test!r}.")
    if not model.has_standard_errors:
        raise GlmkitError(
            f"This {model.method.name} fit has no standard errors, and so no tests. They need a converged "
            "maximum-likelihood or Firth fit, with residual degrees of freedom if it estimates a dispersion."
        )
    if test == "lr" and model.pooling and not model.supports_profiles:
        raise GlmkitError("Likelihood-ratio tests are pooled only for Firth and log-F fits. Use test='wald'.")
    if test == "lr" and not model.supports_profiles:
        model.check_likelihood("likelihood-ratio tests")
        raise GlmkitError(
            "Likelihood-ratio tests need a maximum-likelihood, Firth or log-F fit with cov='model'. This "
            f"fit is by {model.method.name}, with cov={model.cov_type!r}: use test='wald'."
        )
    return test or ("lr" if model.supports_profiles else "wald")


def choose_term_test(fit: BaseFit, method: str | None) -> str:
    """Return the test of whole terms that a report gives beside intervals by ``method``."""
    return choose_test(fit, "wald" if method == "wald" or not fit.has_rows else None)


def compare_nested_models[Term](
    fit: BaseFit,
    drop_terms: Callable[[frozenset[Term]], Restriction],
    pairs: Sequence[Sequence[frozenset[Term]]],
    test: str,
) -> TestTable:
    """Compare pairs of models, the larger first, each given by the terms that it lacks. Pairs share many."""
    indices = {dropped: index for index, dropped in enumerate(dict.fromkeys(chain(*pairs)))}
    restrictions = list(map(drop_terms, indices))
    larger, smaller = np.array([indices[dropped] for dropped in chain(*pairs)], int).reshape(-1, 2).T
    return compare_restrictions(fit, restrictions, larger, smaller, test)


def compare_restrictions(
    fit: BaseFit, restrictions: Sequence[Restriction], larger: Ints, smaller: Ints, test: str
) -> TestTable:
    """Test each ``smaller`` model against its ``larger`` one. Both are indices of ``restrictions``."""
    df = np.array([each.df for each in restrictions], int)
    if fit.model.pooling:
        return _compare_pooled(fit, restrictions, larger, smaller, df[smaller] - df[larger], test)
    statistics = compute_chi_squares(fit, restrictions, test)
    denominator_df = np.array(
        [
            fit.model.compute_test_df(restrictions[i].contrasts, restrictions[j].contrasts)
            for i, j in zip(smaller, larger)
        ]
    )
    with np.errstate(all="ignore"):
        return build_test_table(
            fit.model,
            statistics[smaller] - statistics[larger],
            df[smaller] - df[larger],
            denominator_df,
            test,
        )


def _compare_pooled(
    fit: BaseFit, restrictions: Sequence[Restriction], larger: Ints, smaller: Ints, df: Ints, test: str
) -> TestTable:
    model, pooling = fit.model, fit.model.pooling
    assert pooling
    if test == "wald":
        within = BaseFit(replace(model, covariance=pooling.components[1], df_test=pooling.complete_df))
        statistics = compute_chi_squares(within, restrictions, test)
        with np.errstate(all="ignore"):
            chi_square, denominator_df = combine_wald_statistics(
                pooling, restrictions, statistics, larger, smaller
            )
            return build_test_table(model, chi_square, df, denominator_df, test) | {"test": "pooled Wald F"}
    if not fit.imputations:
        raise GlmkitError("A saved model does not hold the rows to refit. Use test='wald', or fit again.")
    changes = [each.model.build_basis_change(model).T for each in fit.imputations]
    statistics = np.array(
        [
            compute_chi_squares(
                each, [Restriction(contrasts @ change, values) for contrasts, values in restrictions], test
            )
            for each, change in zip(fit.imputations, changes)
        ]
    )
    with np.errstate(all="ignore"):
        chi_square, denominator_df = combine_likelihood_ratios(
            statistics[:, smaller] - statistics[:, larger], df
        )
        for i, index in enumerate(smaller):
            if df[i] == restrictions[index].df == 1:  # one contrast has the test of its combined profiles
                [chi_square[i]] = fit.compute_contrast_statistics(*restrictions[index])
                [denominator_df[i]] = model.compute_df(restrictions[index].contrasts)
        return build_test_table(model, chi_square, df, denominator_df, test) | {
            "test": "pooled penalized LR F"
        }


def compute_chi_squares(fit: BaseFit, restrictions: Sequence[Restriction], test: str) -> Floats:
    """Compute each restriction's statistic against the whole fit, on the χ² scale."""
    model = fit.model
    # Least squares needs no refit: its likelihood is the quadratic that Wald's test assumes.
    if test == "lr" and not (fit.family.is_quadratic and model.method.is_maximum_likelihood):
        if fit.training is None:
            raise GlmkitError("A saved model does not hold the rows to refit. Use test='wald', or fit again.")
        return compute_likelihood_ratios(fit.profiled_estimate, restrictions, model.dispersion)
    statistics = np.array([_compute_wald_statistic(model, restriction) for restriction in restrictions])
    if np.isnan(statistics).any():
        warn(
            "Some tests are NaN: they involve a coefficient that is not finite, or a covariance that is "
            "singular, as with an exact fit or too few clusters. On separated data, use likelihood-ratio "
            "tests, with cov='model'."
        )
    return statistics


def build_test_table(
    model: Model, chi_square: Floats, df: Ints, denominator_df: Floats, test: str
) -> TestTable:
    """Build the columns of a table of tests. Where `Model.df_test` is finite, the statistic is F."""
    name = "Wald" if test == "wald" else "penalized LR" if model.method.has_penalized_profiles else "LR"
    statistic = np.where(df > 0, np.maximum(chi_square, 0.0), np.nan)
    if model.df_test == np.inf:
        p_value, name = special.chdtrc(df, statistic), f"{name} chi-square"
    else:
        statistic, name = statistic / df, "Wald F" if test == "wald" else "F"
        if model.metadata.is_survey:  # Hotelling's correction (Korn and Graubard 1990)
            adjusted_df = np.where(df <= denominator_df, denominator_df - df + 1, np.nan)
            statistic, denominator_df = statistic * adjusted_df / denominator_df, adjusted_df
            name = "design-adjusted Wald F"
        p_value = np.where(
            denominator_df == np.inf,
            special.chdtrc(df, df * statistic),
            special.fdtrc(df, denominator_df, statistic),
        )
    table: TestTable = {"statistic": statistic, "df": df, "p_value": p_value, "test": name}
    if model.contrast_df or model.metadata.is_survey:
        table["denominator_df"] = denominator_df
    return table


def _compute_wald_statistic(model: Model, restriction: Restriction) -> float:
    if not restriction.df:
        return 0.0
    if (
        model.cluster_counts and restriction.df > model.df_test
    ):  # G scores sum to zero, and so have rank G - 1
        return np.nan
    if model.recession and np.count_nonzero(model.recession.compute_signs(restriction.contrasts)):
        return np.nan
    contrasts, values = restriction.condition_contrasts(model.covariance.diagonal())
    difference, variance = contrasts @ model.coef - values, contrasts @ model.covariance @ contrasts.T
    if not is_well_conditioned(variance, 1e-11):
        return np.nan
    return float(difference @ solve_symmetric(variance[None], difference[None, None])[0, 0])
