"""Tests, bounds and predictions on awkward separated data, against refits and centred columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def build_table(**columns):
    """Columns of single letters or digits are given as one text."""
    read = {
        name: [int(c) if c.isdigit() else c for c in values] if isinstance(values, str) else values
        for name, values in columns.items()
    }
    return pd.DataFrame(read)


YEARS = build_table(g="aaaaaabbbbbbbbbbcccc", x="23447734457777784556", y="00101011111000001111")
CLASSES = build_table(g="cbaabcbbaabbacaab", x="46533656511510142", y="12201122210211101")


@pytest.mark.parametrize(("origin", "unit"), [(2010, 1), (1.7e9, 86400), (1e6, 1), (0, 1e-9), (0, 1e9)])
@pytest.mark.parametrize(("data", "family"), [(YEARS, "bernoulli"), (CLASSES, "categorical")])
def test_joint_tests_do_not_depend_on_a_crossed_columns_origin(data, family, origin, unit):
    fit = gk.glm("y ~ g * x", data.assign(x=origin + unit * data["x"]), family)
    gain = gk.glm("y ~ x", data, family).deviance - gk.glm("y ~ g + x", data, family).deviance
    assert fit.separation
    assert fit.anova().loc["g", "statistic"] == pytest.approx(gain)
    assert fit.hypothesis()["statistic"].item() == pytest.approx(fit.null_deviance - fit.deviance)


def test_row_at_a_years_mean_is_not_taken_for_separated():
    data = build_table(g="aaaaaaabbbbbcccccccc", x="35667784557822234578", y="10100011000000000001")
    fit = gk.glm("y ~ g * x", data.assign(x=2010 + data["x"]), "bernoulli")
    assert_allclose(fit.predict()[:7], gk.glm("y ~ x", data[:7], "bernoulli").predict())


def test_firth_converges_with_a_year_crossed_with_an_empty_level():
    for seed in (70, 126, 211, 360, 735):
        rng = np.random.default_rng(seed)
        n = rng.choice([25, 60, 200])
        data = build_table(g=rng.choice(list("abc"), n, p=[0.5, 0.35, 0.15]), x=rng.integers(2012, 2019, n))
        data["y"] = (rng.random(n) < 0.25) & (data["g"] != "c")
        raw, centred = (
            gk.glm("y ~ g * x", data.assign(x=data["x"] - k), "bernoulli", penalty="firth") for k in (0, 2015)
        )
        assert_allclose(raw.bse[3:], centred.bse[3:], rtol=1e-7)


def test_refits_keep_to_their_constraints_where_rows_have_lost_their_weight():
    data = build_table(g="bbcbabbbcaaaacacbaa", x="1503216541034505555")
    data["y"] = [52, 0, 62, 0, 6, 49, 0, 0, 0, 57, 62, 1, 0, 0, 46, 0, 0, 0, 0]
    data["w"] = [1, 5, 5, 1, 1, 1, 2, 5, 2, 5, 100, 1, 5, 5, 100, 5, 1, 5, 1]
    data["o"] = 0.3 * np.array([-4, -16, -22, 4, 16, -12, -5, 3, -8, 17, -6, 5, -6, 4, -9, 8, -15, -23, -22])
    data["x"] -= 3
    options = {"freq_weights": "w", "offset": "o"}
    fits = [gk.glm(f"y ~ {terms}", data, "poisson", **options) for terms in ("1", "g", "g + x", "g * x")]
    gains = -np.diff([fit.deviance for fit in fits])
    assert_allclose(fits[-1].anova(sequential=True)["statistic"], gains, atol=1e-7)


def test_infinite_coefficient_is_bounded_from_a_flat_start():
    data = build_table(g="cabbbaaabac", h="uuvvuuuvvuv", y="10111000010")
    data["z"] = [2.72, -0.25, 0.47, 0.86, 0.38, -0.11, -1.51, -1.54, -0.57, -0.48, 0.08]
    fit = gk.glm("y ~ g + h + z", data, "bernoulli", link="cloglog")
    offset = fit.conf_int().loc["g[T.c]", "lower"] * (data["g"] == "c")
    is_held_out = gk.glm("y ~ I(g == 'b') + h + z", data, "bernoulli", link="cloglog", offset=offset)
    assert is_held_out.deviance - fit.deviance == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_probit_with_badly_predicted_rows_reaches_its_limit():
    data = build_table(g="abacbcab", h="uvvuuuvv", y="01010111")
    data["z"] = [-0.84, 0.1, 0.13, -1.95, -0.01, 0.36, 0.25, -0.08]
    offset = [2.7, -2.1, 5.1, 2.7, 5.1, -3.9, -3.6, -1.5]
    fit = gk.glm("y ~ g + h + z", data, "bernoulli", link="probit", offset=offset)
    assert fit.converged and fit.separation.kind == "complete"


@pytest.mark.parametrize(
    "counts",
    [[[975, 117, 1], [1, 2, 9], [1, 7, 1], [1, 17975, 3]], [[13, 8680, 0], [19, 0, 1], [26457, 1061, 42]]],
)
def test_lopsided_tables_are_fitted_by_their_shares(counts):
    counts = np.array(counts)
    group, y = np.nonzero(counts)
    fit = gk.glm("y ~ factor(g)", {"g": group, "y": y}, "categorical", freq_weights=counts[group, y])
    shares = counts / counts.sum(axis=1, keepdims=True)
    assert fit.deviance == pytest.approx(-2 * special.xlogy(counts, shares).sum())


def fit_firth(formula, data, link="logit", **options):
    return gk.glm(formula, data, "bernoulli", link=link, penalty="firth", **options)


# The values below maximize the penalized likelihood, written out by hand, from starts near them.


def test_bound_follows_the_branch_of_a_high_leverage_row_when_every_row_is_poorly_known():
    fit = fit_firth("y ~ g + x", build_table(g="abcbbaca", x=[-30, 3, -3, 0, 3, -1, -3, -1], y="01001110"))
    assert fit.conf_int().loc["g[T.b]", "lower"] == pytest.approx(-5.37199, abs=1e-5)


def test_probit_bound_follows_the_higher_branch():
    data = build_table(x=[3, -2, 2, -3, -3, -1, -1, -3, 1, -1, 1], y="10000000001")
    data["z"] = [0.36, 0.11, 0.05, 0.57, -1.26, -0.34, -2.13, -0.86, -0.39, -0.22, -0.1]
    fit = fit_firth("y ~ x + z", data, "probit", freq_weights=[2, 100, 2, 100, 5, 100, 1, 2, 1, 100, 2])
    assert fit.conf_int().loc["x", "upper"] == pytest.approx(1.636416, abs=1e-6)


def test_offsets_can_give_a_level_two_maxima():
    data = build_table(g="cbcaabbacbcabbaabaa", h="vuuvuvvvuvvuuvuvuuu", y="0000001001010101000")
    weights = [736, 178, 5145, 234, 379, 80, 182, 846, 438, 1570, 650, 563, 622, 680, 59, 2644, 2401, 333]
    offset = [-8, 10, 3, 2, -6, 1, 6, 9, -15, 8, -9, 32, -23, -4, 0, -23, -16, -1, -10]
    fit = fit_firth(
        "y ~ g * h", data, weights=np.divide([*weights, 4773], 1000), offset=np.multiply(offset, 0.3)
    )
    assert fit.params["g[T.b]"] == pytest.approx(-2.9759814, abs=1e-6)
