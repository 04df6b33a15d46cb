import base64
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import glmkit as gk

BIRTHS = gk.datasets.birthwt()
FORMULA = "low ~ age + factor(race) + smoke"
FIT = ["fit", "births.csv", FORMULA, "--family", "bernoulli"]


@pytest.fixture
def fit_as_json(run_cli):
    def fit(file, formula, family, *options):
        output = run_cli("fit", file, formula, "--family", family, "--format", "json", *options)
        return json.loads(output.out, parse_constant=pytest.fail)

    return fit


def test_the_summary_is_printed(run_cli):
    assert run_cli(*FIT) == (f"{gk.glm(FORMULA, BIRTHS, 'bernoulli')}\n", "")


def test_help_and_version(run_cli):
    assert run_cli("--version").out == f"glmkit {gk.__version__}\n"
    assert all("examples:" in run_cli(*command, "--help").out for command in ([], ["fit"], ["predict"]))


@pytest.mark.parametrize(
    "flags, options",
    [
        ("--firth", {"penalty": "firth"}),
        ("--ridge 3", {"penalty": gk.Ridge(3.0)}),
        ("--link probit --event 0", {"link": "probit", "event": 0}),
        ("--weights lwt --offset ht --cov HC1", {"weights": "lwt", "offset": "ht", "cov": "HC1"}),
        ("--subset lwt>110", {"subset": "lwt>110"}),
        ("--freq-weights ftv", {"freq_weights": "ftv"}),
        ("--cluster lwt", {"cov": "cluster", "cluster": "lwt"}),
    ],
)
def test_options_reach_the_fit(fit_as_json, flags, options):
    result, fit = (
        fit_as_json("births.csv", FORMULA, "bernoulli", *flags.split()),
        gk.glm(FORMULA, BIRTHS, "bernoulli", **options),
    )
    assert result["params"] == pytest.approx(fit.params.to_dict())
    np.testing.assert_allclose(np.array([*result["bse"].values()], float), fit.bse)


def test_classes_are_keyed_within_columns(fit_as_json):
    fit = gk.glm("race ~ age", BIRTHS, "categorical", reference=2)
    result = fit_as_json("births.csv", "race ~ age", "categorical", "--reference", "2")
    assert result["params"]["age"] == pytest.approx(fit.params.loc["age"].rename(str).to_dict())


def test_separation_warning_names_command_line_options(run_cli):
    output = run_cli("fit", "births.csv", "low ~ I(bwt > 3000)", "--family", "bernoulli", "--format", "json")
    result = json.loads(output.out, parse_constant=pytest.fail)
    assert [*result["params"].values()][1] == "-inf" and [*result["bse"].values()][1] is None
    assert output.err.count("\n") == 1 and "use --firth" in output.err


def test_only_the_columns_that_the_formula_needs_are_checked(fit_as_json):
    data = BIRTHS[["low", "age", "lwt"]].rename(columns={"low": "Low", "lwt": "T"})
    data.assign(note=[*range(188), "oops"]).to_csv("notes.csv", index=False)
    expected = gk.glm("low ~ age + lwt", BIRTHS, "bernoulli").deviance
    for formula in ("low ~ . - note", "low ~ I(age * pi) + T", "Low ~ I(age - age.mean()) + Q('T')"):
        assert fit_as_json("notes.csv", formula, "bernoulli")["deviance"] == pytest.approx(expected)


def test_every_format(run_cli):
    frame = pd.read_csv(io.StringIO(run_cli(*FIT, "--format", "csv").out), index_col="term")
    fit = gk.glm(FORMULA, BIRTHS, "bernoulli")
    assert frame.estimate.to_dict() == pytest.approx(fit.params.to_dict())
    assert run_cli(*FIT, "--format", "html").out.startswith("<!DOCTYPE html>")
    table, shape = (
        fit.table(labels={"age": "Years"}, per={"age": 5}),
        ["--label", "age=Years", "--per", "age=5"],
    )
    for output_format in ("text", "csv", "markdown", "latex"):
        assert (
            run_cli(*FIT, "--table", "--format", output_format, *shape).out.strip()
            == getattr(table, f"to_{output_format}")().strip()
        )
    for name, start in [("t.docx", b"PK"), ("t.xlsx", b"PK"), ("t.json", b"{"), ("t.txt", b"Gen")]:
        assert run_cli(*FIT, "-o", name).out == "" and Path(name).read_bytes().startswith(start)


def test_report_is_self_contained_and_escapes_html(run_cli):
    BIRTHS.assign(g=np.where(BIRTHS.bwt > 3800, "z<script>", "a")).to_csv("g.csv", index=False)
    output = run_cli("fit", "g.csv", "low ~ age + g", "--family", "bernoulli", "--report", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "Estimate" in output.out and "Quasi-complete separation" in page and "Not available" not in page
    assert "<script" not in page and "z&lt;script&gt;" in page and "href=" not in page
    sources = re.findall(r'src="(.*?),(.*?)"', page)
    assert len(sources) == 5 and {kind for kind, _ in sources} == {"data:image/svg+xml;base64"}
    assert all(b"<svg" in base64.b64decode(data) for _, data in sources)


def test_predict_keeps_every_row_and_cell(run_cli):
    run_cli(*FIT, "--save", "model.json")
    Path("new.csv").write_text("id,age,race,smoke\n007,20,1,0\n008,NA,2,1\n009,31.50,3,1\n")
    out = run_cli("predict", "model.json", "new.csv", "--interval", "confidence").out
    assert [line.rsplit(",", 4)[0] for line in out.splitlines()] == Path("new.csv").read_text().splitlines()
    frame = pd.read_csv(io.StringIO(out))
    expected = gk.load("model.json").predict(frame, interval="confidence")
    np.testing.assert_allclose(frame.iloc[:, 4:], expected, rtol=1e-13)
    assert list(frame.columns[4:6]) == ["predicted", "predicted_std_error"]


def test_predict_reads_labels_offsets_and_workbooks(run_cli):
    data = BIRTHS.assign(g=np.where(BIRTHS.smoke, "01", "other"), note="=A1")
    fit = gk.glm("ftv ~ g + offset(log(age))", data, "poisson", offset="ht")
    fit.save("model.json")
    (smokers := data[data.smoke == 1]).to_parquet("new.parquet", index=False)
    run_cli("predict", "model.json", "new.parquet", "-o", "out.csv", "--name", "rate")
    frame = pd.read_csv("out.csv")
    assert list(frame.rate) == pytest.approx(list(fit.predict(smokers))) and set(frame.note) == {"'=A1"}


def test_directory_gives_the_same_fit_and_predictions(run_cli, fit_as_json):
    Path("parts").mkdir()
    for i in range(3):
        BIRTHS[i * 70 : (i + 1) * 70].to_csv(f"parts/{i}.csv", index=False)
    fit = gk.glm(FORMULA, BIRTHS, "bernoulli")
    assert fit_as_json("parts", FORMULA, "bernoulli", "--save", "m.json")["params"] == pytest.approx(
        dict(fit.params)
    )
    run_cli("predict", "m.json", "parts/*.csv", "-o", "out")
    written = pd.concat(map(pd.read_csv, sorted(Path("out").iterdir())))
    assert list(written.predicted) == pytest.approx(list(fit.predict(BIRTHS)))


def test_cluster_labels_stay_text_in_a_directory(fit_as_json):
    data = BIRTHS.assign(ward=[f"{i % 9}.1{'0' * (i % 2)}" for i in range(len(BIRTHS))])
    Path("parts").mkdir()
    for i in range(2):
        data[i * 95 : (i + 1) * 95].to_csv(f"parts/{i}.csv", index=False)
    expected = gk.glm(FORMULA, data, "bernoulli", cluster="ward").bse
    assert fit_as_json("parts", FORMULA, "bernoulli", "--cluster", "ward")["bse"] == pytest.approx(
        dict(expected)
    )


def test_profile_intervals_reach_every_output(run_cli, fit_as_json):
    result = fit_as_json("births.csv", FORMULA, "bernoulli", "--intervals", "profile")
    expected = gk.glm(FORMULA, BIRTHS, "bernoulli").conf_int(method="profile")
    np.testing.assert_allclose(list(result["conf_int"].values()), expected)
    assert result["interval_method"] == "profile"
    assert "LR root" in run_cli(*FIT, "--intervals", "profile").out
    assert "profile" in run_cli(*FIT, "--intervals", "profile", "--table").out
    assert "--cov" in run_cli(*FIT, "--intervals", "profile", "--cov", "HC0", status=1).err


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_image_formats_write_the_forest_plot(run_cli, suffix, start):
    run_cli(*FIT, "--per", "age=5", "-o", f"forest.{suffix}")
    assert Path(f"forest.{suffix}").read_bytes().startswith(start)


def test_a_cluster_gives_the_same_fit(fit_as_json):
    from distributed import LocalCluster

    settings = {"n_workers": 1, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with LocalCluster(**settings, dashboard_address="127.0.0.1:0") as cluster:
        result = fit_as_json("births.csv", FORMULA, "bernoulli", "--scheduler", cluster.scheduler_address)
    assert result["params"] == pytest.approx(dict(gk.glm(FORMULA, BIRTHS, "bernoulli").params))


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ([], 2, "COMMAND"),
        (FIT[:3], 2, "--family"),
        ([*FIT, "--alpha", "95"], 2, "between 0 and 1"),
        ([*FIT, "--per", "age"], 2, "'='"),
        ([*FIT, "--firth", "--ridge", "1"], 2, "not allowed"),
        ([*FIT[:4], "bernouli"], 1, "Did you mean 'bernoulli'"),
        ([*FIT[:4], 'binomial(link="probit")'], 1, 'binomial(link="probit")'),
        (["fit", "nothing.csv", *FIT[2:]], 1, "no file nothing.csv"),
        (["fit", "births.csv", "low ~ agee", *FIT[3:]], 1, "Did you mean 'age'"),
        (["fit", "births.csv", "low ~ . - bwtt", *FIT[3:]], 1, "Did you mean 'bwt'"),
        (["fit", "births.csv", "low ~ (age", *FIT[3:]], 1, "formula"),
        (["fit", "births.csv", "low ~ open(age)", *FIT[3:]], 1, "open"),
        (["fit", "births.csv", "race ~ age", *FIT[3:]], 1, "--family categorical"),
        ([*FIT, "--save", "./births.csv"], 1, "also an input"),
        ([*FIT, "--save", "a.json", "-o", "a.json"], 1, "two outputs"),
        ([*FIT, "--report", "absent/a.html"], 1, "no directory"),
        ([*FIT, "--format", "docx"], 1, "--output"),
        ([*FIT, "-o", "out.odt"], 1, "--format"),
        ([*FIT, "--per", "age=5"], 1, "--table"),
        ([*FIT, "--table", "--label", "agee=Years"], 1, "Did you mean 'age'"),
        (["predict", "births.csv", "births.csv"], 1, "not a saved model"),
    ],
)
def test_invalid_arguments_print_one_error_line(run_cli, arguments, status, message):
    out, err = run_cli(*arguments, status=status)
    assert out == "" and err.startswith("glmkit: error: ") and err.count("\n") == 1 and message in err
    assert os.listdir() == ["births.csv"] and pd.read_csv("births.csv").equals(BIRTHS)


def test_predictions_stay_aligned_across_chunks(run_cli, monkeypatch):
    monkeypatch.setattr("glmkit.files.delimited.CHUNK_BYTES", 300)
    monkeypatch.setattr("glmkit.files.csv_output._CHUNK_ROW_COUNT", 50)
    run_cli(*FIT, "--save", "model.json")
    output = pd.read_csv(io.StringIO(run_cli("predict", "model.json", "births.csv").out))
    np.testing.assert_allclose(output.pop("predicted"), gk.load("model.json").predict(BIRTHS))
    pd.testing.assert_frame_equal(output, BIRTHS)


def test_a_row_of_sums_gets_its_prediction(run_cli):
    run_cli("fit", "births.csv", "bwt ~ age + lwt", "--family", "gaussian", "--save", "model.json")
    rows = BIRTHS[["age", "lwt"]]
    pd.concat([rows, rows.sum().to_frame().T]).to_csv("new.csv", index=False)
    output = pd.read_csv(io.StringIO(run_cli("predict", "model.json", "new.csv").out))
    assert output["predicted"].count() == len(rows) + 1


def test_an_interrupt_is_one_line(run_cli, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("glmkit.cli.fit.fit_formula", interrupt)
    assert run_cli(*FIT, status=130) == ("", "glmkit: error: Interrupted.\n")


def test_an_interrupt_during_the_imports_has_no_traceback():
    Path("pandas.py").write_text("raise KeyboardInterrupt")
    launch = "import _glmkit_command; raise SystemExit(_glmkit_command.main())"
    root = {"PYTHONPATH": str(Path(gk.__file__).parent.parent)}
    process = subprocess.run([sys.executable, "-c", launch], env=os.environ | root, capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")


def test_commands_import_no_optional_library():
    code = "import sys, glmkit.cli.fit, glmkit.cli.predict; print({'matplotlib', 'dask'} & set(sys.modules))"
    root = {"PYTHONPATH": str(Path(gk.__file__).parent.parent)}
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | root).strip() == b"set()"


def test_standard_input_and_an_ascii_terminal():
    process = subprocess.run(
        [sys.executable, "-m", "glmkit", "fit", "-", "low ~ g", "--family", "bernoulli", "--table"],
        input=BIRTHS.assign(g=np.where(BIRTHS.smoke, "é", "a")).to_csv().encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert (
        process.stderr == b""
        and process.stdout.isascii()
        and b"-----" in process.stdout
        and b"\\xe9" in process.stdout
    )


def test_closed_pipe_prints_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([sys.executable, "-m", "glmkit", *FIT], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize("text", ['age\n1\n""\n3\n', "age\n1\n\n3\n", "id,age\n1,1\n,\n\n3,3\n"])
def test_predict_keeps_empty_records(run_cli, text):
    gk.glm("low ~ age", BIRTHS, "bernoulli").save("m.json")
    Path("new.csv").write_text(text)
    predicted = pd.read_csv(io.StringIO(run_cli("predict", "m.json", "new.csv").out)).predicted
    assert predicted.isna().tolist() == [False, True, False]


@pytest.mark.parametrize("term", ["factor(g)", "C(`g`)", "as.factor(x=g)"])
def test_codes_that_are_one_number_are_not_merged(run_cli, fit_as_json, term):
    Path("a.csv").write_text("y,g\n1,1.1\n2,1.10\n3,2\n5,2.0\n2,1.1\n")
    fit = "fit", "a.csv", f"y ~ {term}", "--family", "gaussian"
    assert re.search(r"'1\.10' on line 3 .* '1\.1' .*--as-text g", run_cli(*fit, status=1).err)
    assert len(fit_as_json("a.csv", f"y ~ {term}", "gaussian", "--as-text", "g")["params"]) == 4
    assert len(fit_as_json("a.csv", "y ~ g", "gaussian")["params"]) == 2


def test_a_tilde_that_names_no_user_is_part_of_the_name(run_cli):
    os.rename("births.csv", "~d.csv")
    run_cli("fit", "~d.csv", *FIT[2:], "--save", "~m.json")
    assert len(run_cli("predict", "~m.json", "~d.csv").out.splitlines()) == len(BIRTHS) + 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["fit", "~$d.xlsx", *FIT[2:]], "no file"),
        (["fit", "d" * 300, *FIT[2:]], "too long"),
        ([*FIT, "--save", "~nouser/a.json"], "no directory"),
        ([*FIT, "--report", "r" * 300], "too long"),
        ([*FIT, "--save", "m.json.gz"], "not compressed"),
        (["predict", "m.json", "births.csv", "-o", "p.csv.gz"], "not compressed"),
        *((["fit", source, *FIT[2:], "-o", "o.csv"], "part of") for source in (".", "*.csv", "**/*.csv")),
    ],
)
def test_invalid_paths_are_refused(run_cli, arguments, message):
    assert message in run_cli(*arguments, status=1).err and os.listdir() == ["births.csv"]


def test_value_labels_and_variable_labels_reach_the_fit_and_predictions(run_cli, fit_as_json):
    labels = {"race": {1: "White", 2: "Black", 3: "Other"}, "age": {19: "Nineteen"}}
    options = {"variable_value_labels": labels, "column_labels": {"age": "Maternal age"}}
    pyreadstat.write_sav(BIRTHS, "births.sav", **options)
    expected = gk.glm("low ~ age + race", BIRTHS, "bernoulli").params.tolist()
    params = fit_as_json("births.sav", "low ~ age + as.numeric(race)", "bernoulli")["params"]
    assert list(params.values()) == pytest.approx(expected)
    assert "Maternal age" in run_cli("fit", "births.sav", *FIT[2:], "--table", "--save", "model.json").out
    # Every age in this file has a label, but the model needs the number.
    pyreadstat.write_sav(rows := BIRTHS[BIRTHS.age == 19], "new.sav", **options)
    predicted = pd.read_csv(io.StringIO(run_cli("predict", "model.json", "new.sav").out)).predicted
    np.testing.assert_allclose(predicted, gk.glm(FORMULA, BIRTHS, "bernoulli").predict(rows))


def test_predict_keeps_levels_that_resemble_missing_values_or_summaries(run_cli):
    data = BIRTHS.assign(g=BIRTHS.race.map({1: "NA", 2: "Good", 3: "Average"}))
    (fit := gk.glm("low ~ g + age", data, "bernoulli")).save("model.json")
    (new := pd.DataFrame({"g": ["NA", "Good", "Average"], "age": [20, 31, 25.5]})).to_csv(
        "new.csv", index=False
    )
    predicted = pd.read_csv(io.StringIO(run_cli("predict", "model.json", "new.csv").out)).predicted
    np.testing.assert_allclose(predicted, fit.predict(new))


def test_separation_faces_are_saved_only_on_request(run_cli):
    command = "fit", "births.csv", "low ~ bwt + age", "--family", "bernoulli", "--save"
    run_cli(*command, "default.json")
    run_cli(*command, "faces.json", "--include-separation-faces")
    assert Path("default.json").stat().st_size < Path("faces.json").stat().st_size


def test_terminal_escapes_are_printed_as_text(run_cli):
    BIRTHS.assign(g=np.where(BIRTHS.smoke, "b\x1b[31m\x9b", "a")).to_csv("g.csv", index=False)
    fit = "fit", "g.csv", "low ~ g", "--family", "bernoulli", "--save", "model.json", "--format"
    commands = [(*fit, name) for name in ("text", "csv", "html", "markdown")] + [
        ("predict", "model.json", "g.csv")
    ]
    for command in commands:
        output = run_cli(*command).out
        assert "x1b" in output and not {"\x1b", "\x9b"} & set(output)


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "births.csv", "low ~ smoke", "--family", "bernoulli", "--subgroups", "smoke", "--by"),
        ("table-one", "births.csv", "smoke", "--by"),
        ("table-one", "births.csv", "smoke", "--subset"),
    ],
)
def test_a_misspelt_name_in_an_expression_is_compared_with_all_columns(run_cli, arguments):
    assert "has no column 'agee'. Did you mean 'age'?" in run_cli(*arguments, "agee > 25", status=1).err


def test_the_remedy_for_a_date_column_is_an_option(run_cli):
    births = gk.datasets.birthwt()
    births.assign(day=births["ui"].map({0: "2024-01-30", 1: "2024-01-31"})).to_csv("dates.csv", index=False)
    arguments = ("fit", "dates.csv", "low ~ day", "--family", "bernoulli")
    assert "days since a fixed date, or give --as-text for" in run_cli(*arguments, status=1).err
    assert "day[T.2024-01-31]" in run_cli(*arguments, "--as-text", "day").out
