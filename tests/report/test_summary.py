import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.solver.estimate import Diagnostic

BIRTHS = gk.datasets.birthwt()
SEPARATED = pd.DataFrame(
    {"y": [0, 1, 0, 1, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6, 2, 4, 6], "g": list("aaaaaabbb")}
)


def get_summary_text(fit):
    return " ".join(str(fit).split())


def get_cells(fit, name):
    [line] = [line for line in str(fit).splitlines() if line.startswith(f"{name} ")]
    return line.removeprefix(name).split()


def test_a_logistic_summary_has_the_fits_own_numbers():
    data = BIRTHS.assign(age=BIRTHS.age.mask(BIRTHS.index < 3))
    fit = gk.glm("low ~ age + lwt + factor(race) + smoke", data, "bernoulli")
    for phrase in [
        "the event is 1, against 0",
        "186 used, with 59 events; 3 dropped",
        "Wald z tests and 95% Wald intervals",
        "Odds ratio",
        f"{fit.deviance:.2f} on 180 degrees of freedom; null {fit.null_deviance:.2f} on 185",
        f"AIC {fit.aic:.2f}",
        f"converged in {fit.n_iter} iterations",
    ]:
        assert phrase in get_summary_text(fit)
    row, displayed = fit.tidy().loc["smoke"], list(map(float, get_cells(fit, "smoke")))
    assert displayed[:2] == pytest.approx([row.estimate, row.std_error], abs=1e-5)
    assert displayed[2:4] == [round(row.statistic, 2), round(row.p_value, 4)]
    assert displayed[-3:] == list(np.exp([row.estimate, row.conf_low, row.conf_high]).round(2))
    assert str(fit).isascii() and max(map(len, str(fit).splitlines())) <= 100


@pytest.mark.parametrize(
    "formula, family, options, expected_phrases, absent_phrases",
    [
        ("bwt ~ age", "gaussian", {}, ["Wald t tests", "Dispersion:"], ["ratio", "event"]),
        ("ftv ~ age", "poisson", {}, ["Rate ratio", "150 events"], ["Dispersion:"]),
        ("ftv ~ age", "quasipoisson", {}, ["Dispersion:"], ["AIC"]),
        ("ftv ~ age", "negative_binomial", {}, ["Theta:", "estimated"], []),
        ("low ~ age", "bernoulli", {"event": 0}, ["the event is 0", "130 events"], []),
        ("low ~ age", "bernoulli", {"link": "probit"}, ["probit link"], ["ratio"]),
        ("low ~ age", "bernoulli", {"cov": "HC3"}, ["robust (HC3)"], []),
        ("low ~ age", "bernoulli", {"weights": "race"}, ["total weight of 349"], []),
        ("cbind(ftv, race) ~ age", "binomial", {}, ["150 events in 499 trials"], ["the event is"]),
        ("race ~ age", "categorical", {}, ["race = 2, against 1", "race = 3,", "3: 67", "Relative-risk"], []),
        ("low ~ age", "bernoulli", {"penalty": "firth"}, ["Firth", "profile penalized"], ["separation"]),
    ],
)
def test_summary_describes_family_and_method(formula, family, options, expected_phrases, absent_phrases):
    text = get_summary_text(gk.glm(formula, BIRTHS, family, **options))
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert [phrase for phrase in absent_phrases if re.search(rf"\b{phrase}", text)] == []


def test_separation_is_shown_as_a_limit_and_diagnosed_for_firth_too():
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + g", SEPARATED, "bernoulli")
    displayed = get_cells(fit, "g[T.b]")
    assert displayed[0] == "+inf" and displayed[-3] == displayed[-1] == "inf"
    assert "profile likelihood intervals" in get_summary_text(fit)
    for each_fit in (fit, gk.glm("y ~ x + g", SEPARATED, "bernoulli", penalty="firth")):
        assert "y is always 1 where g = b" in get_summary_text(each_fit)


def test_aliased_and_undetermined_coefficients_are_distinguished():
    with pytest.warns(gk.GlmkitWarning):
        fit = gk.glm("Survived ~ Class * Age", gk.datasets.titanic(), "bernoulli", freq_weights="Freq")
    assert get_cells(fit, "Class[T.Crew]:Age[T.Adult]") == ["aliased"]
    assert get_cells(fit, "Class[T.2nd]")[0] == "undetermined"


def test_summary_reports_overdispersion():
    assert "quasipoisson" in str(gk.glm("breaks ~ wool", gk.datasets.warpbreaks(), "poisson"))


def test_ridge_has_no_tests_and_says_why():
    text = get_summary_text(gk.glm("low ~ age + lwt", BIRTHS, "bernoulli", penalty=gk.Ridge(1.0)))
    assert "Std. error" not in text and "Inference: none" in text


def test_summary_reports_non_convergence():
    fit = gk.glm("low ~ age", BIRTHS, "bernoulli")
    model = replace(
        fit.model,
        converged=False,
        covariance=np.full((2, 2), np.nan),
        diagnostics=(Diagnostic("not converged", "It stopped."),),
    )
    text = get_summary_text(gk.Fit(model, fit.training))
    assert "NOT CONVERGED" in text and "It stopped." in text and "Std. error" not in text


def test_long_coefficient_table_is_truncated():
    rng = np.random.default_rng(0)
    fit = gk.glm_arrays(rng.normal(size=(400, 250)), rng.normal(size=400), "gaussian")
    assert len(str(fit).splitlines()) < 60 and "220 more coefficients" in str(fit)
    assert "x249 " in str(fit.summary(max_rows=None))


def test_columns_in_any_unit_keep_their_digits():
    fit = gk.glm("low ~ I(age * 1e9) + I(lwt / 1e9)", BIRTHS, "bernoulli")
    for name in fit.params.index:
        assert float(get_cells(fit, name)[0]) == pytest.approx(fit.params[name], rel=1e-3)


def test_markup_in_labels_is_escaped():
    data = BIRTHS.assign(low=np.where(BIRTHS.low, "z<b>\x1b[2J", "a"), g=np.where(BIRTHS.smoke, "z<i>", "a"))
    fit = gk.glm("low ~ g", data, "bernoulli")
    page = fit._repr_html_()
    assert "<b>" not in page and "<i>" not in page and "z&lt;b&gt;" in page
    assert "\x1b" not in str(fit)


def test_a_likelihood_ratio_root_is_not_headed_z():
    firth = gk.glm("low ~ ht", gk.datasets.birthwt(), "bernoulli", penalty="firth")
    assert "Std. error  LR root" in str(firth) and "LR root" not in str(firth.summary(method="wald"))


def test_spline_basis_coefficients_have_no_ratio():
    fit = gk.glm("low ~ ns(age, 2) + smoke", BIRTHS, "bernoulli")
    assert [bool(row.cells[-1]) for row in fit.summary().table.rows] == [False, False, False, True]
    assert "Odds ratio" not in str(gk.glm("low ~ ns(age, 2)", BIRTHS, "bernoulli"))
