import dask.dataframe as dd
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmkit as gk

matplotlib.use("agg")

BIRTHS = gk.datasets.birthwt().assign(
    clinic=np.arange(189) % 12, matched_set=np.arange(189) % 30, visits=lambda d: d.ftv.clip(upper=2)
)
FORMULA = "low ~ ns(lwt, 2) + smoke"
FIT = gk.glm(FORMULA, BIRTHS, "bernoulli")
VALUES = [100.0, 120.0, 150.0]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_curve_point(ax, x, index=0):
    """Return the estimate and the bounds that curve `index` has at `x`."""
    line, vertices = ax.lines[index].get_xydata(), ax.collections[index].get_paths()[0].vertices
    bounds = vertices[vertices[:, 0] == x, 1]
    return [line[line[:, 0] == x, 1].item(), bounds.min(), bounds.max()]


def pool_shuffled_fits():
    smoke_columns = [np.random.default_rng(seed).permutation(BIRTHS.smoke) for seed in range(3)]
    return gk.pool([gk.glm(FORMULA, BIRTHS.assign(smoke=smoke), "bernoulli") for smoke in smoke_columns])


FIT_BUILDERS = {
    "logistic": lambda: FIT,
    "firth": lambda: gk.glm(FORMULA, BIRTHS, "bernoulli", penalty="firth"),
    "gee": lambda: gk.glm(FORMULA, BIRTHS, "bernoulli", cluster="age", correlation="exchangeable"),
    "survey": lambda: gk.glm(FORMULA, BIRTHS, "bernoulli", survey=gk.Survey(weights="age", psu="clinic")),
    "conditional": lambda: gk.glm(f"{FORMULA} + strata(matched_set)", BIRTHS, "bernoulli"),
    "random intercept": lambda: gk.glm("ftv ~ ns(lwt, 2) + (1 | age)", BIRTHS, "poisson"),
    "ordinal": lambda: gk.glm("visits ~ ns(lwt, 2)", BIRTHS, "ordinal"),
    "pooled": pool_shuffled_fits,
    "dask": lambda: gk.glm(FORMULA, dd.from_pandas(BIRTHS, npartitions=2), "bernoulli"),
}


@pytest.mark.parametrize("kind", FIT_BUILDERS)
def test_each_point_is_the_fits_own_ratio(kind):
    fit = FIT_BUILDERS[kind]()
    ax = fit.plot_ratio("lwt", 120, values=VALUES, alpha=0.1)
    assert get_curve_point(ax, 120) == [1, 1, 1] and ax.get_yscale() == "log"
    for value in (100, 150):
        expected = fit.odds_ratios(between={"lwt": (120, value)}, variables="lwt", alpha=0.1)
        np.testing.assert_allclose(
            get_curve_point(ax, value), expected[["odds_ratio", "conf_low", "conf_high"]].iloc[0], rtol=1e-5
        )


def test_a_clustered_band_uses_students_t():
    fit = gk.glm("low ~ lwt", BIRTHS, "bernoulli", cluster="clinic")
    margins = stats.t.ppf(0.975, 11) * fit.bse["lwt"] * np.array([0, -1, 1])
    ax = fit.plot_ratio("lwt", 120, values=VALUES)
    np.testing.assert_allclose(get_curve_point(ax, 150), np.exp(30 * (fit.params["lwt"] + margins)))
    assert "11 df" in " ".join(ax.texts[0].get_text().split())


def test_defaults_are_the_median_and_the_central_range():
    ax = FIT.plot_ratio("lwt", labels={"lwt": "Weight, $lb$"}, footnotes=False)
    assert (ax.get_xlabel(), ax.get_ylabel(), list(ax.texts)) == ("Weight, $lb$", "Odds ratio vs 121", [])
    np.testing.assert_allclose(ax.get_xlim(), BIRTHS.lwt.quantile([0.01, 0.99]))
    assert FIT.plot_ratio("lwt", 250).get_xlim()[1] == 250


def test_the_histogram_counts_frequency_weights():
    data = pd.DataFrame({"x": np.repeat(np.arange(20.0), 2), "y": [0, 1] * 20})
    fit = gk.glm("y ~ x", data, "bernoulli", freq_weights=1 + data.x)
    heights = np.array([bar.get_height() for bar in fit.plot_ratio("x", values=[0, 19]).patches])
    np.testing.assert_allclose(heights / heights[0], np.arange(1, 21))


def test_strata_and_classes_have_their_own_curves():
    fit = gk.glm("visits ~ lwt * smoke", BIRTHS, "categorical")
    ax = fit.plot_ratio("lwt", 120, values=VALUES, levels={"smoke": {0: "No", 1: "Yes"}})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        f"visits = {visits}; smoke = {smoke}" for visits in (1, 2) for smoke in ("No", "Yes")
    ]
    slopes = fit.params.loc[["lwt", "lwt:smoke"]].cumsum().to_numpy().T.ravel()
    np.testing.assert_allclose([get_curve_point(ax, 150, i)[0] for i in range(4)], np.exp(30 * slopes))


def test_a_family_without_a_ratio_has_differences():
    fit = gk.glm("bwt ~ lwt", BIRTHS, "gaussian")
    ax = fit.plot_ratio("lwt", 120, values=VALUES)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("linear", "Difference vs 120")
    np.testing.assert_allclose(get_curve_point(ax, 150)[1:], 30 * fit.conf_int().loc["lwt"])


def test_a_loaded_fit_needs_its_range(tmp_path):
    FIT.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    with pytest.raises(gk.GlmkitError, match="Give reference= and values="):
        loaded.plot_ratio("lwt")
    actual, expected = (fit.plot_ratio("lwt", 120, values=VALUES) for fit in (loaded, FIT))
    np.testing.assert_allclose(get_curve_point(actual, 150), get_curve_point(expected, 150))
    assert not actual.patches


@pytest.mark.parametrize(
    "variable, options, message",
    [
        ("smoke", {}, "needs a continuous variable"),
        ("lwt", {"method": "exact"}, "no exact band"),
        ("lwt", {"values": [100]}, "two distinct values"),
        ("lwt", {"at": {"lwt": 100}}, "on the x axis"),
        ("lwt", {"by": "smoke"}, "interacts with smoke"),
        ("lwt", {"reference": np.nan}, "lwt"),
    ],
)
def test_invalid_arguments_are_refused(variable, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        FIT.plot_ratio(variable, **options)


def test_an_infinite_curve_is_refused():
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("low ~ bwt", BIRTHS, "bernoulli")
    with pytest.raises(gk.GlmkitError, match="infinite or undetermined at every value"):
        fit.plot_ratio("bwt")
