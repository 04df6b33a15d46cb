"""The methods paragraph states what each kind of fit did."""

import numpy as np
import pytest

import glmkit as gk

BIRTHS = gk.datasets.birthwt().assign(site=np.arange(189) % 21, weight=np.arange(189) % 3 / 2 + 1)


@pytest.mark.parametrize(
    ("formula", "options", "phrases"),
    [
        ("low ~ smoke * ns(age, 2)", {}, ["smoke, age and smoke × age", "knots at 14, 23, 45", "95% Wald"]),
        ("low ~ 1", {}, ["no predictors"]),
        ("low ~ smoke", {"penalty": "firth"}, ["Firth's", "profile penalized", "penalized likelihood-ratio"]),
        ("low ~ smoke", {"penalty": gk.Ridge(2)}, ["ridge (alpha=2)", "No confidence intervals"]),
        ("low ~ smoke", {"weights": "weight"}, ["sampling weights", "HC1", "Wald tests"]),
        ("low ~ smoke", {"cluster": "site", "correlation": "exchangeable"}, ["GEE", "CR3, 21 clusters"]),
        ("low ~ smoke", {"survey": gk.Survey(weights="weight", psu="site")}, ["survey-weighted", "21 PSUs"]),
        ("low ~ smoke + strata(site)", {}, ["Conditional logistic", "21 matched sets"]),
        ("low ~ smoke + (1 | site)", {}, ["random intercept for site (21 groups)", "quadrature"]),
        ("bwt ~ smoke", {"family": "gaussian", "weights": "weight"}, ["prior weights", "F tests"]),
        ("race ~ smoke", {"family": "ordinal"}, ["proportional odds", "1 < 2 < 3"]),
        (
            "ftv ~ smoke + offset(log(age))",
            {"family": "negative_binomial"},
            ["was log(age)", "θ was estimated"],
        ),
    ],
)
def test_the_paragraph_describes_the_model(formula, options, phrases):
    text = gk.glm(formula, BIRTHS, **{"family": "bernoulli", **options}).methods()
    assert [phrase for phrase in [*phrases, f"glmkit {gk.__version__}"] if phrase not in text] == []


def test_every_excluded_row_has_its_reason():
    data = BIRTHS.reset_index(drop=True).assign(index=np.arange(189), count=1)
    data.loc[[0, 20, 21], "age"] = np.nan
    data.loc[30, "count"] = 0
    fit = gk.glm("low ~ age", data, family="bernoulli", subset="index >= 10", freq_weights="count")
    text = fit.methods(labels={"age": "Age"})
    assert "included 176 observations" in text
    assert (
        "2 rows with missing values (Age: 2), 10 rows outside the analysed subset and 1 row with zero" in text
    )


def test_separation_is_stated_with_its_remedy():
    with pytest.warns(gk.SeparationWarning):
        text = gk.glm("low ~ factor(ptl)", BIRTHS, family="bernoulli").methods(alpha=0.1)
    assert all(phrase in text for phrase in ("separation by factor(ptl)", "limits", "90% profile likelihood"))
    text = gk.glm("low ~ factor(ptl)", BIRTHS, family="bernoulli", penalty="firth").methods()
    assert all(phrase in text for phrase in ("separation by factor(ptl)", "finite estimates", "Firth"))


def test_pooled_and_loaded_fits_are_described(tmp_path):
    fits = [gk.glm("low ~ age", BIRTHS.assign(age=BIRTHS.age + BIRTHS.site * i), "bernoulli") for i in (0, 1)]
    assert "pooled over 2 imputations" in gk.pool(fits).methods()
    fits[0].save(tmp_path / "model.json")
    assert gk.load(tmp_path / "model.json").methods(method="wald") == fits[0].methods(method="wald")
