"""Equivalent tables give equal results, for every model, on seeded data with the defects of real tables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")

TERMS = "x + z + g"
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high", "p_value"]


def simulate_table(seed):
    """Unequal groups, singletons, a rare level and missing values. For odd seeds, z separates a response."""
    rng = np.random.default_rng(seed)
    sizes = np.r_[1, 1, rng.geometric(0.2, rng.integers(12, 30))]
    group, row_count = np.arange(len(sizes)).repeat(sizes), sizes.sum()
    x, z = rng.normal(size=row_count), 1.0 * (rng.random(row_count) < 0.3)
    eta = 0.7 * x + 0.5 * z + rng.choice([0, 0.5, 1.5]) * rng.normal(size=len(sizes))[group]
    latent = eta + rng.logistic(size=row_count) + 100 * z * (seed % 2)
    count = rng.poisson(np.exp(eta / 2)) * (1 - z * (seed % 2))
    columns = {
        "x": np.where(rng.random(row_count) < 0.05, np.nan, x),
        "z": z,
        "g": rng.permutation(
            np.r_[["c"] * rng.integers(1, 5), rng.choice(["a", "b"], row_count)][:row_count]
        ),
        "group": group,
        "stratum": group % 3,
        "period": rng.integers(0, 9, row_count),
        "visit": np.concatenate([rng.permutation(size + 2)[:size] for size in sizes]),
        "w": rng.lognormal(size=row_count) * (rng.random(row_count) > 0.05),
        "n": rng.integers(0, 4, row_count),
        "binary": 1 * (latent > 0.3),
        "grade": np.digitize(latent, [-1, 0.5, 2]),
        "count": count,
        "amount": rng.gamma(2 * count, 1.5),
        "real": eta + rng.normal(size=row_count),
    }
    return pd.DataFrame(columns)


def summarize_fit(fit, data):
    """Return the row of x, the row of z, and the results that no coding of the predictors changes."""
    fitted = [] if fit.matched_sets else fit.predict(data)
    return *fit.tidy().loc[["x", "z"], COLUMNS].to_numpy(float), np.r_[fit.nobs, np.ravel(fitted)]


def fit_model(formula, family, data, new_data, **options):
    return summarize_fit(gk.glm(formula, data, family, **options), new_data)


def fit_pooled(data, new_data, **options):
    tables = [data.assign(x=data.x.fillna(value)) for value in new_data.x.iloc[:3]]
    fits = [gk.glm(f"real ~ {TERMS}", table, "gaussian", **options) for table in tables]
    return summarize_fit(gk.pool(fits), new_data)


def fit_exact(data, new_data, **options):
    ratios = gk.glm("binary ~ z + g", data, "bernoulli", **options).odds_ratios(method="exact")
    return np.zeros(5), ratios.loc["z"].to_numpy(float), []


def fit_scan(response, family, data, new_data, **options):
    table = gk.scan(f"{response} ~ g + period", data, family, exposures=["x", "z"], **options)
    return *table[COLUMNS].to_numpy(float), table.n


def define_model(response, family, terms=TERMS, **options):
    return partial(fit_model, f"{response} ~ {terms}", family, **options)


MATCHED, MIXED = f"{TERMS} + strata(group)", f"{TERMS} + (1 | group)"
SURVEY = gk.Survey(weights="w", strata="stratum", psu="group")
MODELS = {
    "ordinal": define_model("grade", "ordinal"),
    "ordinal probit": define_model("grade", "ordinal", link="probit", weights="w"),
    "ordinal clusters": define_model("grade", "ordinal", cluster="group"),
    "conditional": define_model("binary", "bernoulli", MATCHED),
    "conditional log-F": define_model("binary", "bernoulli", MATCHED, penalty=gk.LogF(2)),
    "mixed bernoulli": define_model("binary", "bernoulli", MIXED),
    "mixed poisson": define_model("count", "poisson", MIXED),
    "mixed gaussian": define_model("real", "gaussian", MIXED),
    "exchangeable": define_model("binary", "bernoulli", cluster="group", correlation="exchangeable"),
    "ar1": define_model("count", "poisson", cluster="group", correlation="ar1", time="visit"),
    "CR3": define_model("binary", "bernoulli", cluster="group", weights="w"),
    "two-way": define_model("real", "gaussian", cluster=["group", "period"]),
    "survey": define_model("binary", "bernoulli", survey=SURVEY),
    "log-F": define_model("binary", "bernoulli", penalty=gk.LogF(2)),
    "median": define_model("binary", "bernoulli", penalty="median"),
    "elastic net": define_model("binary", "bernoulli", penalty=gk.ElasticNet(1.0, 0.5)),
    "tweedie": define_model("amount", "tweedie"),
    "pooled": fit_pooled,
    "exact": fit_exact,
    "scan": partial(fit_scan, "count", "poisson"),
    "scan firth": partial(fit_scan, "binary", "bernoulli", penalty="firth"),
}


def shuffle_rows(data):
    return data.sample(frac=1, random_state=0)


def shift_origin(data):
    return data.assign(x=data.x + 2000, visit=1.7e9 + 86400 * data.visit)


def convert_to_timestamp(data):
    return data.assign(x=1.7e9 + 1e3 * data.x)


def relabel_groups(data):
    return data.assign(group=[f"id{97 * code % 101}" for code in data.group], stratum=-data.stratum)


def shuffle_rows_and_groups(data):
    return shuffle_rows(relabel_groups(data))


def relabel_levels(data):
    return data.assign(g=data.g.map({"a": "v", "b": "w", "c": "u"}))


# Each with the factor by which it multiplies x.
TRANSFORMS = {
    shuffle_rows_and_groups: 1,
    shift_origin: 1,
    convert_to_timestamp: 1e3,
    relabel_levels: 1,
}
# These priors and medians are those of particular coefficients.
EXCEPTIONS = {
    "conditional log-F": {convert_to_timestamp, relabel_levels},
    "log-F": {convert_to_timestamp, relabel_levels},
    "median": {shift_origin, convert_to_timestamp, relabel_levels},
    "elastic net": {relabel_levels},
}
WITH_WEIGHTS = {"ordinal probit", "CR3", "survey"}
WITHOUT_WEIGHTS = {"conditional", "conditional log-F"}
WITHOUT_COUNTS = {"ar1", "survey"}  # they refuse freq_weights


def compute_results(model, data, new_data, unit=1, **options):
    """Return the results in the original unit of x, or None if the model refuses the data."""
    try:
        x_row, *others = MODELS[model](data, new_data, **options)
    except gk.GlmkitError:
        return None
    return np.concatenate([x_row * [unit, unit, unit, unit, 1], *others])


def assert_same_results(actual, expected):
    assert (actual is None) == (expected is None)
    if expected is not None:
        assert_allclose(actual, expected, 1e-5, 1e-6)


def check_transform(model, data, transform, expected):
    new_data = transform(data.dropna().head(8)).sort_index()
    assert_same_results(compute_results(model, transform(data), new_data, TRANSFORMS[transform]), expected)


def check_counts(model, data):
    new_data, repeated = data.dropna().head(8), data.loc[data.index.repeat(data.n)].reset_index(drop=True)
    expected = compute_results(model, repeated, new_data)
    assert_same_results(compute_results(model, data, new_data, freq_weights="n"), expected)


def check_zero_weights(model, data):
    new_data, is_kept = data.dropna().head(8), data.n > 0
    expected = compute_results(model, data[is_kept], new_data)
    assert_same_results(compute_results(model, data, new_data, weights=1.0 * is_kept), expected)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("model", MODELS)
def test_equivalent_tables_give_equal_results(model, seed, subtests):
    data = simulate_table(seed)
    expected = compute_results(model, data, data.dropna().head(8))
    assert expected is not None
    for transform in TRANSFORMS:
        if transform not in EXCEPTIONS.get(model, ()):
            with subtests.test(transform.__name__):
                check_transform(model, data, transform, expected)
    if model not in WITHOUT_COUNTS:
        check_counts(model, data)
    if model not in WITH_WEIGHTS | WITHOUT_WEIGHTS:
        check_zero_weights(model, data)


def test_profile_leaves_a_zero_group_variance_in_any_order_of_groups():
    data, formula = simulate_table(22).query("group < 9"), "binary ~ {} + z + g + (1 | group)"
    for table in (data, relabel_groups(data), shuffle_rows(data)):
        fit = gk.glm(formula.format("x"), table, "bernoulli")
        lower, upper = (
            gk.glm(formula.format("1"), table, "bernoulli", offset=bound * table.x)
            for bound in fit.conf_int().loc["x"]
        )
        assert fit.group_sd == lower.group_sd == 0 < upper.group_sd
        assert upper.llf == pytest.approx(lower.llf, 1e-6)
