import os
import shlex
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import glmkit as gk
from glmkit.report import page

matplotlib.use("agg")

BIRTHS = gk.datasets.birthwt()
FORMULA = "low ~ ns(lwt, 2) + age * smoke + factor(race) + ht"
COMMAND = ["fit", "births.csv", FORMULA, "--family", "bernoulli"]
FIT = gk.glm(FORMULA, BIRTHS, "bernoulli")
LEVELS = {"race": {1: "White", 2: "Black", 3: ">=Other"}}
LEVEL_FLAGS = "--levels race 1=White 2=Black --levels race 3=>=Other"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "flags, build_table",
    [
        (f"--table {LEVEL_FLAGS} --title T", lambda: FIT.table(levels=LEVELS, title="T")),
        (
            "--table --digits 1 --p-digits 2 --percentages --ratio-name aOR --footnote time=0 --footnote B",
            lambda: FIT.table(
                digits=1, p_digits=2, percentages=True, ratio_name="aOR", footnotes=["time=0", "B"]
            ),
        ),
        ("--table --single-row --no-footnotes", lambda: FIT.table(single_row=True, footnotes=False)),
        ("--table --single-row ht --p-values row", lambda: FIT.table(single_row="ht", p_values="row")),
        (
            "--table --between lwt 100 150 --between race 2 3 --at age=30 --no-crude",
            lambda: FIT.table(between={"lwt": (100, 150), "race": (2, 3)}, at={"age": 30}, crude=False),
        ),
        (
            "--subgroups smoke --by ui --by race --label ui=UI",
            lambda: FIT.subgroups("smoke", ["ui", "race"], labels={"ui": "UI"}),
        ),
        ("--subgroups smoke --by 'ftv > 0'", lambda: FIT.subgroups("smoke", "ftv > 0")),
        (
            "--risks smoke --attributable-fraction",
            lambda: FIT.risk_table("smoke", attributable_fraction=True),
        ),
        (
            "--risks lwt --between lwt 100 150 --by ui",
            lambda: FIT.risk_table("lwt", between=(100, 150), by="ui"),
        ),
        (
            "--reri smoke age --between age 20 30",
            lambda: FIT.additive_interaction("smoke", "age", between={"age": (20, 30)}),
        ),
        ("--methods --label low=LBW --alpha 0.1", lambda: FIT.methods(labels={"low": "LBW"}, alpha=0.1)),
        ("--validate --resamples 5 --seed 3", lambda: FIT.validate(5, seed=3)),
        ("--calibration --cv 3 --repeats 2", lambda: FIT.evaluate(cv=3, repeats=2).tables()[-1]),
    ],
)
def test_tables_equal_those_of_the_api(run_cli, flags, build_table):
    assert run_cli(*COMMAND, *shlex.split(flags)).out == f"{build_table()}\n"


@pytest.mark.parametrize(
    "flags, plot_figure",
    [
        (f"--table {LEVEL_FLAGS} --no-crude --digits 1", lambda: FIT.plot_forest(levels=LEVELS, digits=1)),
        ("--curve lwt --versus 130 --alpha 0.1", lambda: FIT.plot_ratio("lwt", 130, alpha=0.1)),
        ("--curve age --at smoke=1", lambda: FIT.plot_ratio("age", at={"smoke": 1})),
        ("--calibration --cv 3 --seed 1", lambda: FIT.evaluate(cv=3, seed=1).plot_calibration()),
        ("--subgroups smoke --by ui", lambda: FIT.subgroups("smoke", "ui").plot()),
        ("--decision-curve", lambda: FIT.evaluate().plot_decision_curve()),
    ],
)
def test_figures_equal_those_of_the_api(run_cli, flags, plot_figure):
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}):
        run_cli(*COMMAND, *shlex.split(flags), "-o", "figure.svg")
        assert Path("figure.svg").read_bytes() == page.render_figure(plot_figure(), "svg")


def test_the_report_takes_the_table_options(run_cli):
    flags = f"{LEVEL_FLAGS} --ratio-name aOR --subgroups smoke --by ui --label ui=UI --report report.html"
    output = run_cli(*COMMAND, *shlex.split(flags))
    report = Path("report.html").read_text()
    assert output.err == "" and "&gt;=Other" in report and "aOR (95% CI)" in report


def test_a_level_may_contain_an_equals_sign(run_cli):
    BIRTHS.assign(band=BIRTHS.age.ge(25).map({True: ">=25", False: "<25"})).to_csv("bands.csv", index=False)
    assert "Older" in run_cli("table-one", "bands.csv", "band", "--levels", "band", ">=25=Older").out


@pytest.mark.parametrize(
    "flags, status, message",
    [
        ("--table --validate", 2, "not allowed with"),
        ("--table --levels race", 2, "smoke 0=No 1=Yes"),
        ("--table --levels race White", 2, "'=' and a value"),
        ("--table --footnote A --no-footnotes", 2, "not allowed with"),
        ("--table --levels race 4=Other", 1, "no level '4', which is named in --levels"),
        ("--table --at age=old", 1, "age is numeric"),
        ("--report report.html --digits 99", 1, "digits"),
        ("--digits 1", 1, "--digits does not apply to the summary"),
        ("--validate --cv 5", 1, "It is an option of --calibration, --decision-curve"),
        ("--validate --intervals wald", 1, "--intervals does not apply"),
        ("--title T -o forest.png", 1, "--title does not apply to the png output"),
        ("--validate -o scores.png", 1, "gives no figure"),
        ("--validate --format json", 1, "no JSON form"),
        ("--subgroups smoke", 1, "Add --by"),
        ("--subgroups smoke --by uii", 1, "Did you mean 'ui'"),
        ("--risks smoke --between age 20 30", 1, "only smoke"),
        ("--methods -o methods.docx", 1, "plain text"),
        ("--curve lwt", 1, "gives a figure"),
        ("--curve race -o curve.png --save model.json", 1, "--curve needs a continuous variable"),
    ],
)
def test_invalid_options_write_nothing(run_cli, flags, status, message):
    out, err = run_cli(*COMMAND, *shlex.split(flags), status=status)
    assert out == "" and message in err and os.listdir() == ["births.csv"]


def test_a_count_model_has_no_decision_curve(run_cli):
    arguments = shlex.split("fit births.csv ftv~age --family poisson --decision-curve -o curve.png")
    assert "needs predicted risks" in run_cli(*arguments, status=1).err


def test_a_remedy_names_command_line_options(run_cli):
    arguments = shlex.split("fit births.csv ftv~age --family poisson --validate")
    assert "use --calibration --cv 5 --repeats 10." in run_cli(*arguments, status=1).err
