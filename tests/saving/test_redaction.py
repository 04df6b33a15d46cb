"""A separated fit is saved without the values of its rows, and never predicts a different value."""

import json

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.saving import dumps

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def simulate_table(seed, row_count):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "z", "w"])
    return table.assign(
        g=rng.permutation(np.resize(list("abcd"), row_count)),
        h=rng.permutation(np.resize(list("uvw"), row_count)),
        flag=rng.integers(0, 2, row_count),
        y=rng.integers(0, 2, row_count),
        label=rng.integers(0, 3, row_count),
        year=2000 + table.z.round(1),
    )


def save_and_load(fit, directory, **options):
    fit.save(directory / "model.json", **options)
    return gk.load(directory / "model.json")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g + x",
        "y ~ g + h + year",
        "y ~ g * h + x",
        "y ~ 0 + h + g + x",
        "y ~ ordered(g) + x",
        "y ~ C(g, Sum) + h",
        "y ~ flag + x",
        "label ~ g + x",
    ],
)
def test_separated_levels_are_predicted_without_faces(formula, tmp_path):
    table, new_rows = simulate_table(0, 240), simulate_table(1, 100)
    table.loc[table.g == "a", ["y", "label"]] = 0  # the reference level
    table.loc[table.g == "c", ["y", "label"]] = 1
    table.loc[table.y == 1, "flag"] = 1
    fit = gk.glm(formula, table, "categorical" if formula.startswith("label") else "bernoulli")
    loaded = save_and_load(fit, tmp_path)
    assert fit.separation and str(loaded) == str(fit)
    expected, actual = (each.predict(new_rows, interval="confidence") for each in (fit, loaded))
    assert expected["estimate"].notna().all(axis=None)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-8)


@pytest.mark.parametrize(
    "formula", ["y ~ g * x", "y ~ g + h + flag", "y ~ g * h + year", "y ~ x * z * w + g", "label ~ g + year"]
)
def test_redaction_only_replaces_predictions_with_nan(formula, tmp_path):
    new_rows, separated_count = simulate_table(100, 40), 0
    for seed in range(8):
        table = simulate_table(seed, 14)
        fit = gk.glm(formula, table, "categorical" if formula.startswith("label") else "bernoulli")
        loaded = save_and_load(fit, tmp_path)
        separated_count += bool(fit.separation)
        pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy(), rtol=1e-7)
        for scale in ("response", "link"):
            rows = pd.concat([table, new_rows])
            expected, actual = (each.predict(rows, scale=scale).to_numpy() for each in (fit, loaded))
            is_predicted = ~np.isnan(actual)
            np.testing.assert_allclose(actual[is_predicted], expected[is_predicted], rtol=1e-7, atol=1e-9)
    assert separated_count >= 4


@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize("has_tie", [False, True])
def test_file_contains_no_numeric_values_of_separated_rows(origin, has_tie):
    table = simulate_table(2, 30).assign(y=lambda rows: (rows.x + rows.z > 0).astype(int))
    if has_tie:  # the only rows that are not separated, which the directions would reveal
        table.loc[:1, ["x", "z", "w", "y"]] = [[0.37, -0.37, 1.23, 0], [0.37, -0.37, 1.23, 1]]
    fit = gk.glm("y ~ x + z + w", table.assign(x=table.x + origin), "bernoulli")
    model = json.loads(dumps(fit))["model"]
    assert model["basis"] is None and not np.any(model["coef"])
    assert not np.any(np.hstack(model["covariance"] or [0]))
    for key in ("vectors", "faces", "interior_point"):
        assert set(np.abs(model["recession"][key]).ravel()) <= {0, 1}


@pytest.mark.parametrize("origin, step", [(1.7e9, 100), (1.7e15, 1e10), (1e-12, 1e-13)])
def test_scale_of_a_column_does_not_determine_a_limit(origin, step, tmp_path):
    table = {"time": origin + step * np.arange(6), "y": [0, 0, 0, 1, 1, 1]}
    loaded = save_and_load(gk.glm("y ~ time", table, "bernoulli"), tmp_path)
    assert loaded.predict(table).isna().all()


def test_faces_across_several_factors_are_not_saved():
    table = pd.DataFrame(np.random.default_rng(0).random((20, 8)) < 0.5).add_prefix("answer")
    fit = gk.glm("y ~ .", table.assign(y=table.iloc[:, :5].sum(axis=1) > 2), "bernoulli")
    faces = json.loads(dumps(fit))["model"]["recession"]["faces"]
    assert fit.separation.kind == "complete" and all(np.count_nonzero(face) <= 2 for face in faces)


def test_undetermined_rows_are_nan_with_a_warning_unless_faces_are_included(tmp_path):
    fit = gk.glm("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}, "bernoulli")
    new_rows = {"x": [-1, 2, 5]}
    with pytest.warns(gk.SeparationWarning, match="2 predictions are NaN.*include_separation_faces=True"):
        np.testing.assert_array_equal(save_and_load(fit, tmp_path).predict(new_rows), [0, np.nan, np.nan])
    loaded = save_and_load(fit, tmp_path, include_separation_faces=True)
    assert loaded.predict(new_rows).tolist() == [0, 0, 1]
    assert save_and_load(loaded, tmp_path).predict(new_rows).isna().sum() == 2
