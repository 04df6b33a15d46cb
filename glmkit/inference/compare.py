"""Comparison of fits to the same observations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, warn
from glmkit.formula.expression import list_variables
from glmkit.inference.group_variance import (
    compute_boundary_p_value,
    compute_comparable_llf,
    get_zero_statistic,
    have_same_groups,
)
from glmkit.inference.joint import build_test_table, choose_test, compute_chi_squares
from glmkit.inference.nesting import Sketch, find_restriction, have_same_rows, have_same_sets
from glmkit.model.base_fit import BaseFit
from glmkit.model.frames import as_frame, as_index
from glmkit.profile.restriction import Restriction
from glmkit.tables import find_missing_mask

TestResult = tuple[
    float, float, float, str
]  # the statistic, its degrees of freedom, its p-value and its name


def compare(*fits: BaseFit) -> pd.DataFrame:
    """Tabulate fits by AIC, and test each against the one before it where the two are nested.

    Nesting is determined from the column spaces and offsets, so ``x`` is nested in ``ns(x, 3)``. The
    test is that of `anova` on the larger fit: a Firth fit's keeps the larger model's penalty, and a robust
    covariance gives Wald's. As in R, the F tests of a nested series share its largest fit's dispersion.
    A Poisson fit is a negative binomial with θ = ∞, on the boundary, which halves that test's p-value.
    So is a fit without a random intercept, against one with it. REML fits are listed by their maximum
    likelihood, because restricted likelihoods of different fixed effects are not comparable.

    Parameters
    ----------
    *fits : Fit
        Two or more, of the same response in the same rows.

    Returns
    -------
    DataFrame
        A row for each fit: ``family``, ``n_parameters`` (as AIC counts them), ``deviance``, ``llf``,
        ``aic``, ``delta_aic`` (above the lowest), ``bic``, and the ``statistic``, ``df``, ``p_value`` and
        ``test`` of `anova`. Where there is no test, ``test`` says why.

    Raises
    ------
    GlmkitError
        If the fits' rows, responses or weights differ.
    """
    if len(fits) < 2 or not all(isinstance(fit, BaseFit) for fit in fits):
        raise GlmkitError("compare takes two or more fits, as in compare(small, large) or compare(*fits).")
    if any(fit.model.pooling for fit in fits):
        raise GlmkitError(
            "Pooled fits have no likelihood. Test terms with anova() or hypothesis() of the larger."
        )
    sketches = [Sketch.from_dataset(fit.observations.dataset) for fit in fits]
    for i, fit in enumerate(fits[1:], 1):
        if not have_same_rows((fits[0], fit), (sketches[0], sketches[i])):
            raise GlmkitError(
                f"Fits 1 and {i + 1} were made on different rows, responses or weights ({fits[0].nobs:,} and "
                f"{fit.nobs:,} observations), so they cannot be compared. {_describe_remedy(fits)}"
            )
        if not have_same_sets(fits[0], fit):
            raise GlmkitError(
                f"Fits 1 and {i + 1} do not condition on the same strata(), so their likelihoods cannot be "
                "compared. Give every formula the same strata() term."
            )
    if len({fit.family.estimates_dispersion for fit in fits if fit.family.has_likelihood}) > 1:
        warn("Some of these likelihoods are densities and others probabilities, so AIC cannot rank them.")
    llf, aic, bic = (
        np.array([getattr(fit, name) if fit.model.has_result(name) else np.nan for fit in fits])
        for name in ("llf", "aic", "bic")
    )
    # A REML fit's criteria are replaced by those of its maximum likelihood.
    changes = np.array(
        [compute_comparable_llf(fit) - fit.llf if fit.model.random_intercept else 0.0 for fit in fits]
    )
    llf, aic, bic = llf + changes, aic - 2 * changes, bic - 2 * changes
    with np.errstate(invalid="ignore"):  # an exact fit's AIC is −inf
        delta_aic = aic - np.fmin.reduce(aic)
    table = {
        "n_parameters": [fit.model.parameter_count + fit.family.extra_parameter_count for fit in fits],
        "deviance": [fit.deviance for fit in fits],
        "llf": llf,
        "aic": aic,
        "delta_aic": delta_aic,
        "bic": bic,
    }
    *results, tests = zip(*_test_consecutive_fits(fits, sketches))
    table |= zip(("statistic", "df", "p_value"), results)
    numeric_columns = [(name, np.array(values)) for name, values in table.items()]
    families = [fit.family.name for fit in fits]
    return as_frame(
        as_index(_build_labels(fits), "model"), [("family", families), *numeric_columns, ("test", tests)]
    )


def _describe_remedy(fits: Sequence[BaseFit]) -> str:
    """Return the remedy for fits to different rows, naming the columns with missing values."""
    incomplete_columns: dict[str, None] = {}
    for fit in fits:
        metadata, frame = fit.model.metadata, fit.observations.frame
        if metadata.spec and metadata.incomplete_count:
            spec = metadata.spec
            offsets = [name for offset in spec.offsets.values() for name in list_variables(offset)]
            for name in (*list_variables(spec.response), *spec.variables, *offsets):
                if frame is None or find_missing_mask(frame.table[name]) is not None:
                    incomplete_columns[name] = None
    if not incomplete_columns:
        return "Fit each model to the same complete rows, with the same response and weights."
    return (
        f"If missing values are the cause, fit each model to "
        f"data.dropna(subset={list(incomplete_columns)!r}), or test the larger fit's terms with its anova()."
    )


def _test_consecutive_fits(fits: Sequence[BaseFit], sketches: Sequence[Sketch]) -> list[TestResult]:
    results = [_compute_chi_square(fits[i : i + 2], sketches[i : i + 2]) for i in range(len(fits) - 1)]
    is_nested_sequence = not any(isinstance(result, str) for result in results)
    largest = max(fits, key=lambda fit: fit.model.parameter_count)
    rows = [_build_missing_test("")]
    for i, result in enumerate(results):
        if isinstance(result, str):
            pair = fits[i : i + 2], sketches[i : i + 2]
            rows.append(
                _test_random_intercept(*pair) or _test_overdispersion(*pair) or _build_missing_test(result)
            )
            continue
        large, chi_square, restriction, test = result
        dispersion_fit = (
            largest
            if is_nested_sequence
            and test == "lr"
            and not large.model.random_intercept
            and large.power == largest.power
            else large
        )
        with np.errstate(all="ignore"):
            scaled = np.float64(chi_square) * large.dispersion / dispersion_fit.dispersion
        model, df = dispersion_fit.model, restriction.df
        denominator_df = np.array([model.compute_test_df(restriction.contrasts)])
        table = build_test_table(model, np.array([scaled]), np.array([df]), denominator_df, test)
        rows.append((table["statistic"][0], df, table["p_value"][0], table["test"]))
    return rows


def _build_missing_test(reason: str) -> TestResult:
    return np.nan, np.nan, np.nan, reason


def _test_overdispersion(pair: Sequence[BaseFit], sketches: Sequence[Sketch]) -> TestResult | None:
    """Test a Poisson fit against a negative binomial with estimated θ. Return None for other pairs."""
    i, j = (0, 1) if pair[0].family.name == "poisson" else (1, 0)
    small, large = pair[i], pair[j]
    if small.family.name != "poisson" or large.theta is None or not large.family.extra_parameter_count:
        return None
    if small.family.link_name != large.family.link_name or not have_same_groups(small, large):
        return None
    for model in (small.model, large.model):
        if (
            not model.has_standard_errors
            or not model.method.is_maximum_likelihood
            or not model.has_model_covariance
        ):
            return _build_missing_test("none: a test of theta needs maximum likelihood with cov='model'")
    is_smaller = small.model.parameter_count <= large.model.parameter_count
    restriction = find_restriction(small, large, (sketches[i], sketches[j])) if is_smaller else None
    if restriction is None:
        return _build_missing_test("none: not nested")
    # Under the null, 1/θ is on the boundary with probability ½: the statistic is a χ² mixture.
    df = restriction.df
    statistic = max(2 * (large.llf - small.llf), 0.0) if df or large.theta < np.inf else 0.0
    return statistic, df + 1, compute_boundary_p_value(statistic, df), "boundary LR chi-square"


def _test_random_intercept(pair: Sequence[BaseFit], sketches: Sequence[Sketch]) -> TestResult | None:
    """Test a fit without a random intercept against one with it. Return None for other pairs."""
    i, j = (1, 0) if pair[0].model.random_intercept else (0, 1)
    small, large = pair[i], pair[j]
    if (
        small.model.random_intercept
        or not large.model.random_intercept
        or _get_family_key(small) != _get_family_key(large)
    ):
        return None
    models = small.model, large.model
    if not all(model.supports_profiles and model.method.is_maximum_likelihood for model in models):
        return _build_missing_test("none: not both maximum likelihood with cov='model'; see group_test()")
    if (restriction := find_restriction(small, large, (sketches[i], sketches[j]))) is None:
        return _build_missing_test("none: not nested")
    df = restriction.df
    statistic = max(2 * (compute_comparable_llf(large) - small.llf), 0.0) if df else get_zero_statistic(large)
    return statistic, df + 1, compute_boundary_p_value(statistic, df), "boundary LR chi-square"


def _compute_chi_square(
    pair: Sequence[BaseFit], sketches: Sequence[Sketch]
) -> tuple[BaseFit, float, Restriction, str] | str:
    """Return the larger fit, the statistic, the restriction and the test; or why no test applies."""
    i, j = np.argsort([fit.model.parameter_count for fit in pair], kind="stable").tolist()
    small, large = pair[i], pair[j]
    if _get_family_key(small) != _get_family_key(large):
        return "none: different families or links"
    if not have_same_groups(small, large):
        return "none: different random intercepts"
    if not (small.model.has_standard_errors and large.model.has_standard_errors):
        return "none: a fit has no standard errors"
    method = large.model.method
    if small.model.method != method:
        return "none: not both maximum likelihood or both Firth, log-F or median"
    restriction = find_restriction(small, large, (sketches[i], sketches[j]))
    if restriction is None:
        return "none: not nested"
    test = choose_test(large, None)
    is_restricted = large.model.random_intercept is not None and large.family.is_quadratic
    needs_refit = is_restricted or not method.is_maximum_likelihood or small.power != large.power
    if test == "wald" or needs_refit or not large.dispersion:
        chi_square = compute_chi_squares(large, [restriction], test)[0]
    elif large.family.estimates_dispersion:
        chi_square = (small.deviance - large.deviance) / large.dispersion
    else:  # deviances have different saturated likelihoods if each fit has its own θ
        chi_square = 2 * (large.llf - small.llf)
    return large, chi_square, restriction, test


def _get_family_key(fit: BaseFit) -> tuple[object, ...]:
    family = fit.family
    is_estimated = family.extra_parameter_count > family.estimates_dispersion
    return type(family), family.link_name, "estimated" if is_estimated else (fit.theta, fit.power)


def _build_labels(fits: Sequence[BaseFit]) -> list[str]:
    """Return the formulas, numbered if any are duplicates."""
    labels = [spec.formula if (spec := fit.model.metadata.spec) else "arrays" for fit in fits]
    return labels if len(set(labels)) == len(labels) else [f"{i}: {v}" for i, v in enumerate(labels, 1)]
