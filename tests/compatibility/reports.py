"""The identities that tables and plots satisfy in every kind of fit."""

import re

import numpy as np
from compatibility.registry import (
    INTERVAL,
    assert_close,
    compute_average_prediction,
    create_axes,
    get_line_data,
    register_analysis,
    select_term,
    to_ratio_scale,
)

import glmkit as gk


def assert_table_column(frame, model, fit):
    """Check the rows of ``x`` in one model's column against the coefficients of ``fit``."""
    actual, expected = frame[(frame.model == model) & (frame.variable == "x")], select_term(fit.tidy())
    assert_close(
        actual[["estimate", *INTERVAL]], to_ratio_scale(fit, expected[["estimate", *INTERVAL]]), 1e-4
    )
    assert_close(actual.p_value, expected.p_value, 1e-4)


@register_analysis(lambda fit, kind: fit.table(crude=True).to_frame())
def verify_table(kind, fit, result):
    assert_table_column(result, "Adjusted", fit)
    assert_table_column(result, "Crude", kind.fit_terms("x"))


# A loaded fit has no counts by level, and Wald tests of terms, as its footnote says.
@register_analysis(
    lambda fit, kind: (
        gk.side_by_side({"A": fit, "B": kind.fit_terms("x")})
        .to_frame()
        .drop(columns=["events", "n", "p_term"], errors="ignore")
    )
)
def verify_side_by_side(kind, fit, result):
    assert_table_column(result, "A", fit)
    assert_table_column(result, "B", kind.fit_terms("x"))


@register_analysis(lambda fit, kind: fit.sensitivity_table(variables="x").to_frame())
def verify_sensitivity_table(kind, fit, result):
    options = kind.options | {"penalty": None}
    unpenalized = gk.glm(f"y ~ x + g{kind.grouping}", kind.data, kind.family, **options)
    assert_table_column(result, "Maximum likelihood", unpenalized)


@register_analysis(
    lambda fit, kind: [
        text.get_text()
        for text in fit.plot_forest(
            show_counts=False, footnotes=False, p_values="row", ax=create_axes()
        ).texts
    ]
)
def verify_plot_forest(kind, fit, result):
    table = fit.table(crude=False, p_values="row").to_text().replace("−", "-")
    estimates = [text.replace("−", "-") for text in result if re.match(r"[-−]?\d+\.\d", text)]
    assert estimates and all(text in table for text in estimates)


@register_analysis(
    lambda fit, kind: fit.risk_table("g", attributable_fraction=True, method="wald").to_frame()
)
def verify_risk_table(kind, fit, result):
    is_fraction = result.measure == "attributable fraction"
    columns = ["estimate", *INTERVAL]
    assert_close(result[~is_fraction][columns], fit.standardized_risks("g", method="wald")[columns])
    ratios = [compute_average_prediction(kind, g="a") / compute_average_prediction(kind)]
    assert_close(result[is_fraction].estimate, 1 - np.array(ratios), 0.01 if fit.imputations else 1e-5)


@register_analysis(
    lambda fit, kind: (
        kind.refit_like(fit, "x * sex + g")
        .additive_interaction("x", "sex", between={"x": (0, 1)}, method="wald")
        .to_frame()
        .drop(columns=["events", "n"])
    )
)
def verify_additive_interaction(kind, fit, result):
    params = kind.fit_terms("x * sex + g").params
    x, sex, product = np.exp(params[["x", "sex[T.m]", "x:sex[T.m]"]])
    assert_close(result.estimate[result.measure == "reri"], x * sex * product - x - sex + 1)


@register_analysis(lambda fit, kind: re.sub(r"Type II .*? tests", "", fit.methods()))  # Wald's after loading
def verify_methods(kind, fit, result):
    for word, is_expected in {
        "Firth": kind.options.get("penalty") == "firth",
        "imput": fit.imputations,
        "random intercept": "|" in kind.grouping,
        "working correlation": "correlation" in kind.options,
        "survey": "survey" in kind.options,
        "onditional logistic": "strata" in kind.grouping,
    }.items():
        assert (word in result) == bool(is_expected), word


@register_analysis(lambda fit, kind: fit.subgroups("x", "sex").to_frame())
def verify_subgroups(kind, fit, result):
    expected = select_term(kind.fit_terms("x * sex + g").tidy())[["estimate", *INTERVAL]]
    assert_close(result[result.level == "f"][expected.columns], to_ratio_scale(fit, expected), 1e-4)


@register_analysis(lambda fit, kind: get_line_data(fit.plot_ratio("x", 0, values=[0, 1], ax=create_axes())))
def verify_plot_ratio(kind, fit, result):
    expected = to_ratio_scale(fit, select_term(fit.tidy()).estimate.iloc[0])
    assert any(np.allclose(line[-1], [1, expected]) for line in result)


@register_analysis(lambda fit, kind: get_line_data(fit.plot_effect("x", values=[-1, 0, 1], ax=create_axes())))
def verify_plot_effect(kind, fit, result):
    assert_close(result[0][:, 1], fit.adjusted_predictions({"x": [-1, 0, 1]}, method="wald").estimate[:3])


@register_analysis(
    lambda fit, kind: get_line_data(
        fit.plot_profile((1, "x") if kind.family == "categorical" else "x", ax=create_axes())
    )
)
def verify_plot_profile(kind, fit, result):
    bounds = select_term(fit.conf_int(method="profile")).iloc[0]
    assert any(np.allclose(line[:2, 0], bounds, 1e-3) for line in result if len(line) == 3)


@register_analysis(lambda fit, kind: [ax.has_data() for ax in np.ravel(fit.plot_diagnostics())])
def verify_plot_diagnostics(kind, fit, result):
    assert result and all(result)


@register_analysis(lambda fit, kind: len(fit.plot_history(ax=create_axes()).lines[0].get_xdata()) > 0)
def verify_plot_history(kind, fit, result):
    assert result
