"""An update reuses per-row values only for the rows that they describe."""

import pickle

import pytest
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.birthwt()
SORTED = BIRTHS.sort_values("lwt")
WEIGHTS = {"name": "age", "series": BIRTHS.age, "array": BIRTHS.age.to_numpy()}


def add_term(fit, data):
    return fit.update(". ~ . + ht", data)


@pytest.mark.parametrize(
    ("form", "data"),
    [("name", SORTED.reset_index()), ("series", SORTED), ("array", None), ("array", BIRTHS.assign(extra=1))],
)
def test_weights_follow_their_rows(form, data):
    fit = gk.glm("bwt ~ smoke", BIRTHS, "gaussian", weights=WEIGHTS[form])
    assert_allclose(
        add_term(fit, data).params, gk.glm("bwt ~ smoke + ht", BIRTHS, "gaussian", weights="age").params
    )


@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset", "cluster"])
@pytest.mark.parametrize(
    ("form", "data"),
    [("array", SORTED), ("series", SORTED.reset_index()), ("series", SORTED.to_dict("list"))],
)
def test_values_are_not_reused_by_position(option, form, data):
    fit = gk.glm("bwt ~ smoke", BIRTHS, "gaussian", **{option: WEIGHTS[form]})
    with pytest.raises(gk.GlmkitError, match=f"{option}= was passed as values"):
        add_term(fit, data)


def test_sorting_the_table_in_place_is_detected():
    table = BIRTHS[["bwt", "smoke", "ht"]].copy()
    fit = gk.glm("bwt ~ smoke", table, "gaussian", weights=WEIGHTS["array"])
    table[:], table.index = SORTED[table.columns].to_numpy(), SORTED.index
    with pytest.raises(gk.GlmkitError, match="weights= was passed as values"):
        add_term(fit, None)


def test_pickled_fit_does_not_update_without_its_weights():
    fit = pickle.loads(pickle.dumps(gk.glm("bwt ~ smoke", BIRTHS, "gaussian", weights=BIRTHS.age)))
    with pytest.raises(gk.GlmkitError, match="weights= was passed as values"):
        add_term(fit, BIRTHS)
