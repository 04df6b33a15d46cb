"""The identities that coefficients, attributes and refits satisfy in every kind of fit."""

import re

import numpy as np
from compatibility.registry import (
    INTERVAL,
    assert_close,
    assert_same_result,
    assert_wald_interval,
    register_analysis,
    select_term,
)
from fit_kinds import ROW_COUNT

import glmkit as gk

ATTRIBUTES = [
    "params",
    "bse",
    "pvalues",
    "converged",
    "nobs",
    "df_resid",
    "dispersion",
    "theta",
    "theta_se",
    "power",
    "thresholds",
    "group_sd",
    "deviance",
    "null_deviance",
    "n_iter",
    "interval_method",
    "working_correlation",
    "correlation_lag",
    "qic",
]


@register_analysis(lambda fit, kind: [getattr(fit, name) for name in ATTRIBUTES], ATTRIBUTES)
def verify_attributes(kind, fit, result):
    assert fit.converged and fit.nobs == (
        kind.data["count"].sum() if "freq_weights" in kind.options else ROW_COUNT
    )
    assert (fit.theta is not None) == (kind.family == "negative_binomial")
    assert (fit.power is not None) == (kind.family == "tweedie")
    assert (fit.thresholds is not None) == (kind.family == "ordinal")
    assert (fit.group_sd is not None) == ("|" in kind.grouping)
    assert (fit.working_correlation is not None) == ("correlation" in kind.options)


@register_analysis(
    lambda fit, kind: [fit.family.name, fit.matched_sets, fit.separation.kind],
    ["family", "matched_sets", "separation", "has_rows", "has_likelihood_tests", "imputations"],
)
def verify_structure(kind, fit, result):
    assert (fit.matched_sets is not None) == ("strata" in kind.grouping)
    assert fit.separation.kind == ("quasi-complete" if kind.response == "separated" else "none")
    assert fit.has_rows and bool(fit.imputations) == (kind.interface == "pooled")
    assert not (fit.has_likelihood_tests and ("correlation" in kind.options or fit.imputations))


@register_analysis(
    lambda fit, kind: [fit.llf, fit.llnull, fit.penalized_llf, fit.aic, fit.bic],
    ["llf", "llnull", "penalized_llf", "aic", "bic"],
)
def verify_likelihood(kind, fit, result):
    if "quasi" in kind.family or "correlation" in kind.options or fit.imputations:
        assert np.isnan(result).all()
    elif "penalty" not in kind.options:
        assert fit.llf == fit.penalized_llf and fit.bic > fit.aic > -2 * fit.llf
        if not ((fit.group_sd and kind.family == "gaussian") or "strata" in kind.grouping):
            assert_close(fit.llnull, kind.fit_terms("1").llf)


@register_analysis(
    lambda fit, kind: fit.history[["objective"]].tail(1).reset_index(drop=True), ["history", "row_labels"]
)
def verify_history(kind, fit, result):
    assert len(fit.history) == fit.n_iter and list(fit.row_labels) == list(kind.data.index)


@register_analysis(lambda fit, kind: fit.fmi)
def verify_fmi(kind, fit, result):
    assert_close(result.T, fit.tidy().fmi)
    assert fit.tidy().fmi.between(0, 1).all()


@register_analysis(lambda fit, kind: fit.tidy())
def verify_tidy(kind, fit, result):
    assert_close(
        result[["estimate", "std_error", "p_value"]].T, [v.T for v in (fit.params, fit.bse, fit.pvalues)]
    )
    wald = fit.tidy(method="wald").dropna(subset="std_error")
    assert_wald_interval(wald, kind.df or wald.df)
    assert wald.empty == isinstance(kind.options.get("penalty"), gk.Ridge | gk.ElasticNet)


@register_analysis(lambda fit, kind: fit.conf_int())
def verify_conf_int(kind, fit, result):
    assert_close(result, fit.tidy()[INTERVAL])


@register_analysis(lambda fit, kind: fit.conf_int(method="profile"), ["conf_int"])
def verify_profile_intervals(kind, fit, result):
    assert select_term(result).lower.lt(select_term(fit.tidy()).estimate.to_numpy()).all()
    if kind.family != "categorical":  # a test at a bound has the p-value alpha
        assert_close(fit.hypothesis(f"x = {result.upper['x']}", test="lr").p_value, 0.05, 1e-3)


@register_analysis(lambda fit, kind: fit.cov_params())
def verify_cov_params(kind, fit, result):
    assert_close(np.sqrt(np.diag(result)), fit.bse.T)


@register_analysis(lambda fit, kind: fit.tidy_thresholds())
def verify_tidy_thresholds(kind, fit, result):
    assert_close(result.estimate, fit.thresholds)
    if kind.df:
        assert_wald_interval(result, kind.df)


@register_analysis(lambda fit, kind: re.sub(r"\d+ iterations?", "", str(fit.summary())))
def verify_summary(kind, fit, result):
    assert "g[T.b]" in result and "g[T.b]" in fit._repr_html_() and not re.search(r"\bnan\b", result)


@register_analysis(lambda fit, kind: kind.loaded_fit)
def verify_save(kind, fit, result):
    assert_same_result(result, fit)


# Refits


@register_analysis(lambda fit, kind: fit.update(". ~ . - g", kind.data))
def verify_update(kind, fit, result):
    assert_same_result(result, kind.fit_terms("x"))
    assert_same_result(fit.update(". ~ ."), fit)


@register_analysis(lambda fit, kind: fit.flic())
def verify_flic(kind, fit, result):
    assert_close(result.predict().mean(), kind.data.y.mean())
    assert_close(result.params[1:], fit.params[1:])


@register_analysis(lambda fit, kind: fit.flac())
def verify_flac(kind, fit, result):
    assert_close(result.predict().mean(), kind.data.y.mean())


@register_analysis(lambda fit, kind: gk.pool([fit, fit]))
def verify_pool(kind, fit, result):
    assert_close([result.params, result.bse], [fit.params, fit.bse])
    assert_close(result.predict(kind.new_data), fit.predict(kind.new_data))
    # With no variance between imputations, Barnard and Rubin's formula shrinks each complete-data df.
    df = np.minimum(kind.df or fit.tidy().df, fit.df_resid)
    assert_close(result.tidy().df, df * (df + 1) / (df + 3) + np.zeros(fit.params.size))
