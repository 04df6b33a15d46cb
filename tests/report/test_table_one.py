"""The descriptive table, against pandas and the definitions of its statistics."""

from itertools import combinations

import dask.dataframe as dd
import docx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.birthwt()


def get_rows(table):
    return {row.cells[0]: list(row.cells[1:]) for row in table.rows}


def select_variable(table, name):
    return table.to_frame().query("variable == @name")


def compute_reference_smd(first, second):
    """Yang and Dalton's definition, with an explicit covariance matrix."""
    p, q = np.asarray(first)[1:], np.asarray(second)[1:]
    covariance = (np.diag(p) - np.outer(p, p) + np.diag(q) - np.outer(q, q)) / 2
    return np.sqrt((p - q) @ np.linalg.solve(covariance, p - q))


def test_table_has_expected_cells():
    table = gk.table_one(
        BIRTHS,
        ["age", "lwt", "race", "smoke"],
        by="low",
        median="lwt",
        single_row=True,
        labels={"low": "Low weight", "age": "Age", "ht": "Not displayed"},
        levels={"race": {1: "White"}, "low": {0: "No", 1: "Yes"}},
    )
    assert table.flat_header == ["Characteristic", "Overall", "Low weight: No", "Low weight: Yes", "SMD"]
    rows = get_rows(table)
    assert rows["N"] == ["189", "130", "59", ""]
    assert rows["Age, mean (SD)"] == ["23.2 (5.3)", "23.7 (5.6)", "22.3 (4.5)", "0.27"]
    assert rows["lwt, median (Q1, Q3)"][0] == "121.0 (110.0, 140.0)"
    assert rows["White"] == ["96 (50.8)", "73 (56.2)", "23 (39.0)", ""]
    assert rows["smoke = 1, n (%)"] == ["74 (39.2)", "44 (33.8)", "30 (50.8)", "0.35"]


@pytest.mark.parametrize("by", ["low", "race"])
def test_statistics_match_pandas(by):
    data = BIRTHS.assign(
        age=BIRTHS.age.mask(BIRTHS.ui == 1), visits=BIRTHS.ftv.clip(upper=2).mask(BIRTHS.ht == 1)
    )
    table = gk.table_one(data, ["age", "visits"], by=by, categorical="visits", overall=False)
    actual, expected = select_variable(table, "age"), data.groupby(by).age.describe()
    assert_allclose(actual[["n", "mean", "sd", "q1", "median", "q3"]], expected.drop(columns=["min", "max"]))
    assert list(actual.missing) == list(data.groupby(by).ui.sum())
    pairs = combinations(expected[["mean", "std"]].to_numpy(), 2)
    assert_allclose(
        actual.smd, np.mean([abs(a[0] - b[0]) / np.sqrt((a[1] ** 2 + b[1] ** 2) / 2) for a, b in pairs])
    )

    actual, proportions = (
        select_variable(table, "visits"),
        pd.crosstab(data.visits, data[by], normalize="columns"),
    )
    assert list(actual.n) == list(pd.crosstab(data.visits, data[by]).stack())
    assert_allclose(actual.percent, 100 * proportions.stack())
    pairs = combinations(proportions.T.to_numpy(), 2)
    assert_allclose(actual.smd, np.mean([compute_reference_smd(*pair) for pair in pairs]))
    assert [row.cells[0] for row in table.rows].count("Missing, n") == 2
    assert "Percentages exclude missing values." in table.footnotes


def test_weights_apply_to_statistics_but_not_to_counts():
    data = pd.DataFrame(
        {"x": [1, 2, 4, 9, 50, 60], "g": list("aabbab"), "w": [1, 1, 2, 6, 0, np.nan]}, index=list("uvwxyz")
    )
    table = gk.table_one(data, weights="w")
    rows, summary = get_rows(table), select_variable(table, "x").iloc[0]
    assert (rows["N"], rows["Weighted N"], rows["a"], rows["b"]) == (
        ["4"],
        ["10"],
        ["2 (20.0)"],
        ["2 (80.0)"],
    )
    assert list(summary[["mean", "q1", "median", "q3"]]) == [6.5, 4, 9, 9]
    assert summary.sd**2 == pytest.approx((5.5**2 + 4.5**2 + 2 * 2.5**2 + 6 * 2.5**2) / 10 * 4 / 3)
    assert "2 rows excluded for a zero or missing weight." in table.footnotes
    rescaled = gk.table_one(data, ["x", "g"], weights=1000 * data.w[::-1])
    pd.testing.assert_frame_equal(rescaled.to_frame(), table.to_frame())


def test_weighted_smd_of_levels_equals_that_of_repeated_rows():
    weights, options = 1 + BIRTHS.ftv, {"by": "low", "categorical": True}
    weighted = gk.table_one(BIRTHS, "race", weights=weights, **options).to_frame()
    repeated = gk.table_one(BIRTHS.loc[BIRTHS.index.repeat(weights)], "race", **options).to_frame()
    assert_allclose(weighted[["percent", "smd"]], repeated[["percent", "smd"]])


def test_degenerate_groups():
    data = {
        "arm": ["a", "a", "a", "b", "b", None],
        "constant": [0.1] * 6,
        "disjoint": list("uuvwww"),
        "unobserved": [1.5, 2.5, 3.5, np.nan, np.nan, 1.0],
        "empty": [np.nan] * 6,
    }
    table = gk.table_one(data, by="arm", digits=1)
    rows = get_rows(table)
    assert rows["constant, mean (SD)"][-1] == "0.00" and rows["disjoint, n (%)"][-1] == "∞"
    assert rows["unobserved, mean (SD)"] == ["2.5 (1.0)", "2.5 (1.0)", "—", "—"]
    assert rows["empty, mean (SD)"] == ["—"] * 4
    assert "1 row excluded for a missing value of arm." in table.footnotes


def test_polars_input_and_numeric_bands():
    bands = ["120+", "0-39", "40-119"]
    table = gk.table_one(pl.DataFrame({"band": bands, "group": bands}), "band", by="group", smd=False)
    assert list(table.header[2:]) == list(get_rows(table))[2:] == ["0-39", "40-119", "120+"]


def test_file_labels_are_defaults():
    data = BIRTHS.copy()
    data.attrs = {"variable_labels": {"age": "Age", "race": "Race"}, "value_labels": {"race": {1.0: "White"}}}
    table = gk.table_one(
        data, ["age", "race"], categorical="race", labels={"age": "Years"}, levels={"race": {2: "B"}}
    )
    assert list(get_rows(table)) == ["N", "Years, mean (SD)", "Race, n (%)", "White", "B", "3"]


def test_table_saves_in_every_format(tmp_path):
    table = gk.table_one({"x\x1b[2J": [-1.0, -2, -3, -4], "g": ["=A1", "b"] * 2}, by="g", median=True)
    for suffix in ("txt", "html", "md", "tex", "csv"):
        table.save(path := tmp_path / f"table.{suffix}")
        assert "-2.5 (-3.2, -1.8)" in path.read_text() and "\x1b" not in path.read_text()
    assert "'-2.5" not in table.to_csv()
    table.save(tmp_path / "table.docx")
    assert docx.Document(tmp_path / "table.docx").tables[0].cell(1, 2).text == "=A1"
    table.save(tmp_path / "table.xlsx")
    assert pd.read_excel(tmp_path / "table.xlsx", header=None, engine="openpyxl").iloc[1, 2] == "=A1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "agee"}, "Did you mean 'age'"),
        ({"variables": []}, "variables is empty"),
        ({"variables": "identifier"}, "378 levels"),
        ({"variables": "infinite"}, "infinite values"),
        ({"by": "lwt"}, "limit is 30"),
        ({"by": ["low", "ht"]}, "one column"),
        ({"weights": -np.ones(378)}, "non-negative"),
        ({"weights": np.zeros(378)}, "no rows"),
        ({"median": "smoke"}, "continuous variables: age"),
        ({"single_row": "age"}, "two-level variables: smoke"),
        ({"labels": {"aeg": "Age"}}, "no variable 'aeg'"),
        ({"levels": {"smoke": {2: "?"}}}, "no level 2"),
        ({"digits": -1}, "digits must be"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    data = pd.concat([BIRTHS, BIRTHS]).assign(identifier=list(map(str, range(378))), infinite=np.inf)
    with pytest.raises(gk.GlmkitError, match=message):
        gk.table_one(data, **{"variables": ["age", "smoke"]} | options)


def test_dask_table_is_rejected():
    with pytest.raises(gk.GlmkitError, match="compute"):
        gk.table_one(dd.from_pandas(BIRTHS, 2), "age")
