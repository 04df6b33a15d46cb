"""The identities that effects and predictions satisfy in every kind of fit."""

import dask
import numpy as np
from compatibility.registry import (
    INTERVAL,
    assert_close,
    assert_same_result,
    assert_wald_interval,
    compute_average_prediction,
    has_inference,
    register_analysis,
    select_term,
)
from fit_kinds import ROW_COUNT, build_matrix

import glmkit as gk


@register_analysis(lambda fit, kind: fit.odds_ratios())
def verify_odds_ratios(kind, fit, result):
    expected = fit.tidy().loc[result.index]
    assert_close(result[["odds_ratio", *INTERVAL]], np.exp(expected[["estimate", *INTERVAL]]))
    assert_close(result.p_value, expected.p_value)


@register_analysis(lambda fit, kind: fit.odds_ratios(variables="g", method="exact"), ["odds_ratios"])
def verify_exact_inference(kind, fit, result):
    assert (result.conf_low <= result.odds_ratio).all() and (result.odds_ratio < result.conf_high).all()
    # Exact inference depends on the data alone.
    options = {name: value for name, value in kind.options.items() if name != "penalty"}
    unpenalized = gk.glm(f"y ~ x + g{kind.grouping}", kind.data, kind.family, **options)
    assert_same_result(result, unpenalized.odds_ratios(variables="g", method="exact"))


@register_analysis(lambda fit, kind: fit.pairwise("g", adjust=None))
def verify_pairwise(kind, fit, result):
    actual, expected = result[result.contrast == "b vs a"], select_term(fit.tidy(), "g[T.b]")
    transform = np.exp if "odds_ratio" in result else np.asarray
    assert_close(actual[INTERVAL], transform(expected[INTERVAL]), 1e-4)
    assert_close(actual.p_value, expected.p_value, 1e-4)


@register_analysis(lambda fit, kind: fit.predict(kind.new_data))
def verify_predict(kind, fit, result):
    assert np.isfinite(result).all(axis=None)
    if not fit.imputations:
        assert_close(result, *dask.compute(fit.predict()))
    if result.ndim == 2:
        assert_close(result.sum(axis=1), np.ones(ROW_COUNT))


@register_analysis(
    lambda fit, kind: fit.predict(kind.new_data, scale="link", interval="confidence"), ["predict"]
)
def verify_link_intervals(kind, fit, result):
    if kind.family in ("categorical", "ordinal") or kind.grouping:
        assert (result.conf_low <= result.conf_high).all(axis=None) == has_inference(fit)
        return
    is_finite = np.isfinite(fit.params)
    X = build_matrix(kind.data).loc[np.isfinite(result.estimate), is_finite]
    assert_close(result.estimate[X.index], X @ fit.params[is_finite])
    assert_close(
        result.std_error[X.index] ** 2,
        np.vecdot(X @ fit.cov_params().loc[is_finite, is_finite], X.to_numpy()),
    )
    if kind.df:
        assert_wald_interval(result, kind.df)


@register_analysis(lambda fit, kind: fit.marginal_effects("x"))
def verify_marginal_effects(kind, fit, result):
    difference = compute_average_prediction(kind, 1e-4) - compute_average_prediction(kind, -1e-4)
    assert_close(result.estimate, difference / 2e-4)
    if kind.df and fit.interval_method == "wald":
        assert_wald_interval(result, kind.df)


@register_analysis(lambda fit, kind: fit.adjusted_predictions("g"))
def verify_adjusted_predictions(kind, fit, result):
    assert_close(select_term(result, "b").estimate, compute_average_prediction(kind, g="b"))


@register_analysis(lambda fit, kind: fit.standardized_risks("g", method="wald"))
def verify_standardized_risks(kind, fit, result):
    difference = select_term(result, "b vs a").xs("difference", level="measure")
    assert_close(
        difference.estimate, compute_average_prediction(kind, g="b") - compute_average_prediction(kind, g="a")
    )
    if kind.df:
        assert_wald_interval(difference, kind.df)
