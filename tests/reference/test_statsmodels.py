"""Every family beside statsmodels. docs/coming-from.md lists the differences of convention met here."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from simulated import FORMULA, MODELS, design, simulate

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

L = sm.families.links
LINKS = {"logit": L.Logit, "probit": L.Probit, "cloglog": L.CLogLog, "log": L.Log, "identity": L.Identity}
LINKS |= {"sqrt": L.Sqrt, "inverse": L.InversePower, "inverse_square": L.InverseSquared}
FAMILIES = {
    "bernoulli": sm.families.Binomial,
    "quasibinomial": sm.families.Binomial,
    "gaussian": sm.families.Gaussian,
    "poisson": sm.families.Poisson,
    "quasipoisson": sm.families.Poisson,
    "gamma": sm.families.Gamma,
    "inverse_gaussian": sm.families.InverseGaussian,
}


def both_fits(family, link, extras=False):
    """Our fit, and statsmodels' estimates, standard errors and log-likelihood under our conventions."""
    data = simulate(family, link, n=500, seed=4).query("count > 0")
    X, offset = design(data), 0.02 * data.w.to_numpy()
    if family == "categorical":
        reference_fit = sm.MNLogit(data.y.to_numpy(), X).fit(disp=0, tol=1e-13)
        return gk.glm(FORMULA, data, family), reference_fit.params, reference_fit.bse, reference_fit.llf
    options = {"offset": offset, "freq_weights": data["count"].to_numpy()} if extras else {}
    fit = gk.glm(FORMULA, data, family, link=link, **options)
    if family == "negative_binomial":  # its GLM cannot estimate theta
        family_object = sm.families.NegativeBinomial(alpha=1 / fit.theta)
    else:
        family_object = FAMILIES[family](LINKS[link]())
    model = sm.GLM(data.y.to_numpy(), X, family_object, **options)
    reference_fit = model.fit(tol=1e-13, tol_criterion="params", scale="X2" if "quasi" in family else None)
    # R evaluates the likelihood at deviance / n, and statsmodels at Pearson's dispersion.
    scale = reference_fit.deviance / fit.nobs if fit.family.estimates_dispersion else 1.0
    return (
        fit,
        reference_fit.params,
        reference_fit.bse,
        np.nan if "quasi" in family else model.loglike(reference_fit.params, scale),
    )


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_estimates_errors_and_likelihood_agree(family, link, extras):
    fit, params, bse, llf = both_fits(family, link, extras)
    assert_allclose(fit.params, params, 1e-8, 1e-10)
    assert_allclose(fit.bse, bse, 1e-8)
    assert_allclose(fit.llf, llf, 1e-8)


def test_theta_agrees_with_the_discrete_model():
    data = simulate("negative_binomial", "log", n=500)
    model = sm.NegativeBinomial(data.y.to_numpy(), design(data))
    reference_fit = model.fit(model.fit(disp=0).params, method="newton", tol=1e-13, disp=0)
    fit = gk.glm(FORMULA, data, "negative_binomial")
    assert_allclose([*fit.params, 1 / fit.theta, fit.llf], [*reference_fit.params, reference_fit.llf], 1e-8)


def test_grouped_binomial_data_in_both_spellings():
    rng = np.random.default_rng(0)
    data = simulate("bernoulli", "logit", n=60).assign(n=rng.integers(1, 20, 60))
    data["s"] = rng.binomial(data.n, 0.3 + 0.1 * data.x)
    reference_fit = sm.GLM(
        np.column_stack([data.s, data.n - data.s]), design(data), sm.families.Binomial()
    ).fit(tol=1e-13)
    for fit in (
        gk.glm("cbind(s, n - s) ~ x + z + g", data, "binomial"),
        gk.glm("I(s / n) ~ x + z + g", data, "binomial", weights="n"),
        gk.glm_arrays(design(data), np.column_stack([data.s, data.n - data.s]), "binomial"),
    ):
        assert_allclose([*fit.params, *fit.bse], [*reference_fit.params, *reference_fit.bse], 1e-8)
        expected = [reference_fit.llf, reference_fit.deviance, reference_fit.null_deviance, reference_fit.aic]
        assert_allclose([fit.llf, fit.deviance, fit.null_deviance, fit.aic], expected, 1e-8)


def test_weighted_least_squares_with_its_intervals():
    data = simulate("gaussian", "identity")
    fit, reference_fit = (
        gk.glm(FORMULA, data, "gaussian", weights="w"),
        sm.WLS(data.y, design(data), data.w).fit(),
    )
    assert_allclose(fit.conf_int(), reference_fit.conf_int(), 1e-8)
    assert_allclose(fit.conf_int(method="profile"), reference_fit.conf_int(), 1e-8)
    assert_allclose(
        [*fit.pvalues, fit.llf, fit.aic],
        [*reference_fit.pvalues, reference_fit.llf, reference_fit.aic + 2],
        1e-8,
    )
    frame = reference_fit.get_prediction(design(data)[:5], weights=1).summary_frame()
    assert_allclose(fit.predict(data[:5], interval="confidence"), frame.iloc[:, :4], 1e-8)
    assert_allclose(fit.predict(data[:5], interval="prediction").iloc[:, 2:], frame.iloc[:, 4:], 1e-8)
