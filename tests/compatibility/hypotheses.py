"""The identities that hypothesis tests satisfy in every kind of fit."""

from compatibility.registry import (
    assert_close,
    has_inference,
    register_analysis,
    select_term,
)
from fit_kinds import build_matrix

import glmkit as gk


@register_analysis(lambda fit, kind: fit.anova())
def verify_anova(kind, fit, result):
    assert result.p_value.between(0, 1).all()
    assert_close(result.p_value["x"], fit.hypothesis("x = 0").p_value)
    if "g" in result.index:
        assert_close(result.p_value["g"], fit.hypothesis("g = 0").p_value)


@register_analysis(
    lambda fit, kind: fit.hypothesis("1|x = 0" if kind.family == "categorical" else "x = 0", test="wald")
)
def verify_hypothesis(kind, fit, result):
    columns = ["estimate", "std_error", "p_value"]
    assert_close(result[columns], select_term(fit.tidy(method="wald"))[columns][:1])


@register_analysis(lambda fit, kind: gk.compare(kind.fit_terms("g"), fit))
def verify_compare(kind, fit, result):
    if result.test.iloc[1].startswith("none"):
        assert not has_inference(fit) and result.p_value.isna().all()
    elif fit.theta and fit.has_likelihood_tests:  # `anova` fixes θ, and `compare` estimates it in each fit
        assert_close(result.statistic.iloc[1], 2 * (fit.llf - kind.fit_terms("g").llf))
    else:
        assert_close(result.p_value.iloc[1], fit.anova().p_value["x"], 1e-4)


@register_analysis(lambda fit, kind: fit.test_proportional_odds())
def verify_test_proportional_odds(kind, fit, result):
    assert list(result.df) == [1, 2] and result.p_value.between(0, 1).all()


@register_analysis(lambda fit, kind: fit.group_test())
def verify_group_test(kind, fit, result):
    assert 0 < result.p_value.item() <= 0.5


@register_analysis(lambda fit, kind: fit.group_variation())
def verify_group_variation(kind, fit, result):
    assert_close(result.estimate["sd"], fit.group_sd)
    assert result.conf_low["sd"] < fit.group_sd < result.conf_high["sd"]


@register_analysis(lambda fit, kind: fit.group_effects())
def verify_group_effects(kind, fit, result):
    conditional = fit.predict(kind.data, scale="link", random_effects="conditional")
    assert_close(
        conditional - build_matrix(kind.data) @ fit.params, result.estimate.to_numpy()[kind.data.group]
    )
