"""The default covariance under weights, and what robust Poisson fits report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.sklearn import LogisticRegression

BIRTHS = gk.datasets.birthwt().assign(w=lambda d: d.lwt / 7.3, n=lambda d: 1 + d.ftv)


def normalize_text(value):
    return " ".join(str(value).split())


@pytest.mark.parametrize(
    "response, family",
    [
        ("low", "bernoulli"),
        ("ftv", "poisson"),
        ("cbind(ftv, n)", "binomial"),
        ("ftv", "negative_binomial"),
        ("race", "categorical"),
        ("race", "ordinal"),
    ],
)
@pytest.mark.parametrize("scale", [1e-9, 1, 517.3])
def test_fractional_weights_get_hc1_at_any_scale(response, family, scale):
    expected = gk.glm(f"{response} ~ smoke", BIRTHS, family, weights="w", cov="HC1")
    fit = gk.glm(f"{response} ~ smoke", BIRTHS, family, weights=BIRTHS.w * scale)
    assert_allclose(fit.bse, expected.bse, 1e-6)
    assert "(HC1) standard errors for sampling weights" in normalize_text(fit)


@pytest.mark.parametrize(
    "response, family, options",
    [
        ("low", "bernoulli", {"weights": "n"}),
        ("low", "bernoulli", {"weights": "w", "cov": "model"}),
        ("I(low / n)", "binomial", {"weights": "n"}),
        ("I(ftv / w)", "poisson", {"weights": "w"}),
        ("bwt", "gaussian", {"weights": "w"}),
        ("ftv", "negative_binomial", {"weights": "n"}),
        ("race", "categorical", {"weights": "n"}),
        ("race", "ordinal", {"weights": "n"}),
    ],
)
def test_trials_exposures_and_precisions_keep_the_model_covariance(response, family, options):
    assert gk.glm(f"{response} ~ smoke", BIRTHS, family, **options).model.cov_type == "model"


@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"weights": "w", "cluster": "age"}, {"weights": "n", "cov": "HC1"}]
)
def test_sampling_weights_show_unweighted_counts(options, tmp_path):
    fit = gk.glm("low ~ factor(smoke)", BIRTHS, "bernoulli", **options)
    text = normalize_text(fit.table().to_text())
    assert "30/74" in text and "189 observations, 59 events (counts are unweighted)" in text
    assert "AIC" not in str(fit) and "Deviance" not in str(fit)
    fit.save(tmp_path / "model.json")
    assert "189 used, with 59 events;" in normalize_text(gk.load(tmp_path / "model.json"))


def test_whole_weights_state_the_observations_that_they_claim():
    fit = gk.glm("low ~ smoke", BIRTHS, "bernoulli", weights="n")
    for text in (fit, fit.table().to_text()):
        assert f"assume {BIRTHS.n.sum()} observations, not 189" in normalize_text(text)
    assert "assume" not in str(gk.glm("low ~ smoke", BIRTHS, "bernoulli", freq_weights="n"))


@pytest.mark.parametrize("family", ["negative_binomial", "categorical", "ordinal"])
def test_weights_of_other_families_state_the_observations_that_they_claim(family):
    fit = gk.glm(
        "ftv ~ age", BIRTHS.assign(ftv=BIRTHS.ftv.clip(0, 4), w=2.5), family, weights="w", cov="model"
    )
    for text in (fit, fit.table().to_text()):
        assert "assume 472.5 observations, not 189" in normalize_text(text)


def test_estimators_compute_no_sandwich():
    estimator = LogisticRegression(C=np.inf).fit(BIRTHS[["age"]], BIRTHS.low, sample_weight=BIRTHS.w)
    assert estimator.fit_.model.cov_type == "model"


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cluster": "age"}, {"weights": "w"}])
def test_robust_poisson_of_a_binary_response_reports_risks(options, tmp_path):
    fit = gk.glm("low ~ factor(smoke)", BIRTHS, "poisson", **options)
    text = fit.table().to_text()
    assert "risk ratio" in text and "Events/N" in text and "rate" not in text
    fit.save(tmp_path / "model.json")
    assert "Risk ratio" in str(gk.load(tmp_path / "model.json"))


@pytest.mark.parametrize("formula", ["ftv ~ smoke", "low ~ smoke + offset(log(age))"])
def test_robust_poisson_of_counts_or_with_exposure_reports_rates(formula):
    assert gk.glm(formula, BIRTHS, "poisson", cov="HC0").family.ratio == "rate ratio"


def test_only_model_covariance_warns_of_a_continuous_poisson_response():
    assert np.isfinite(gk.glm("w ~ smoke", BIRTHS, "poisson", cov="HC0").bse).all()
    with pytest.warns(gk.GlmkitWarning, match="not a count"):
        gk.glm("w ~ smoke", BIRTHS, "poisson")


@pytest.mark.parametrize("options", [{"cov": "model", "cluster": "age"}, {"cov": "CR1"}, {"cov": "CR3"}])
def test_cov_must_agree_with_cluster(options):
    with pytest.raises(gk.GlmkitError, match="cluster="):
        gk.glm("low ~ smoke", BIRTHS, "bernoulli", **options)
