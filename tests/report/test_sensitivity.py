"""The sensitivity table, in Python and at the command line."""

import json

import docx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import glmkit as gk
from glmkit.cli import main

TRIAL = pd.DataFrame({"x": [1, 0], "events": [3, 0], "others": [47, 50]})
FORMULA = "cbind(events, others) ~ x"


def test_each_column_equals_its_own_fit():
    fit = gk.glm(FORMULA, TRIAL, "binomial", penalty="firth")
    frame = fit.sensitivity_table(m=2).to_frame().query("status != 'reference'").set_index("model")
    with pytest.warns(gk.SeparationWarning):
        expected = {"Maximum likelihood": gk.glm(FORMULA, TRIAL, "binomial").odds_ratios()}
    for name, penalty in {"Firth": "firth", "Median": "median", "Log-F(2, 2)": gk.LogF(2)}.items():
        expected[name] = gk.glm(FORMULA, TRIAL, "binomial", penalty=penalty).odds_ratios()
    expected["Exact"] = fit.odds_ratios(method="exact")
    assert list(frame.index) == list(expected)
    for name, ratios in expected.items():
        actual = frame.loc[name, ["estimate", "conf_low", "conf_high", "p_value"]]
        assert actual.tolist() == approx(ratios.loc["x"].tolist())


def test_separation_note_does_not_call_exact_estimates_limits():
    fit = gk.glm(FORMULA, TRIAL, "binomial", penalty="firth")
    for table in (fit.sensitivity_table(), fit.table(method="exact")):
        notes = " ".join(table.footnotes)
        assert notes.count("Quasi-complete separation") == 1 and "above are" not in notes


def test_infeasible_method_has_a_footnote():
    fit = gk.glm("low ~ smoke + log(lwt)", gk.datasets.birthwt(), "bernoulli", penalty="firth")
    table = fit.sensitivity_table()
    assert "Exact" not in set(table.to_frame()["model"])
    assert table.footnotes[-1].startswith("Exact: not shown.")
    with pytest.raises(gk.GlmkitError, match="missing_name"):
        fit.sensitivity_table(variables="missing_name")


@pytest.mark.parametrize("suffix", ["txt", "html", "md", "tex", "csv", "docx", "xlsx"])
def test_saves_in_every_format(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    gk.glm(FORMULA, TRIAL, "binomial", penalty="median").sensitivity_table(mid_p=True).save(path)
    assert (
        path.read_bytes().startswith(b"PK")
        if suffix.endswith("x") and suffix != "tex"
        else "mid-p" in path.read_text("utf-8")
    )


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_correlated_models_are_not_refitted_as_independent():
    data = gk.datasets.birthwt().assign(group=np.arange(189) // 9)
    table = gk.glm("ui ~ smoke + (1 | group)", data, "bernoulli").sensitivity_table()
    assert set(table.to_frame()["model"]) == {"Maximum likelihood", "Log-F(1, 1)"}
    gee = gk.glm("ui ~ smoke", data, "bernoulli", cluster="group", correlation="exchangeable")
    with pytest.raises(gk.GlmkitError, match="GEE"):
        gee.sensitivity_table()


def test_word_columns_fit_a_p_value(tmp_path):
    fit = gk.glm("low ~ smoke + factor(ptl)", gk.datasets.birthwt(), "bernoulli", penalty="firth")
    fit.sensitivity_table().save(tmp_path / "table.docx")
    [grid] = docx.Document(tmp_path / "table.docx").tables
    # "<0.001" is 28 points wide in 10-point Times, and Word pads a cell by 10.8.
    assert min(column.width.pt for column in grid.columns) > 39


@pytest.fixture
def run_fit(tmp_path, capsys):
    TRIAL.to_csv(path := tmp_path / "trial.csv", index=False)

    def run_command(*options):
        assert main(["fit", str(path), FORMULA, "--family", "binomial", *options]) == 0
        return capsys.readouterr().out

    return run_command


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--median"], "median bias reduction"),
        (["--log-f", "2"], "log-F(2, 2)"),
        (["--intervals", "exact", "--variable", "x"], "exact conditional"),
        (["--sensitivity", "--log-f", "2"], "Log-F(2, 2)"),
    ],
)
def test_command_line_names_the_method(run_fit, options, expected):
    assert expected in run_fit(*options)


def test_command_line_gives_exact_json(run_fit):
    row = json.loads(run_fit("--intervals", "exact", "--format", "json"))["odds_ratios"][1]
    assert (row["term"], row["conf_high"], row["p_value"]) == ("x", "inf", approx(8 / 33))
