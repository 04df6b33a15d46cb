import shlex

import pytest

import glmkit as gk

BIRTHS = gk.datasets.birthwt()


@pytest.mark.parametrize(
    "flags, options",
    [
        ("", {}),
        ("'lwt / 2' ui --by 'age >= 25'", {"variables": ["lwt / 2", "ui"], "by": "age >= 25"}),
        ("--by low --median --no-smd", {"by": "low", "median": True, "smd": False}),
        (
            "age race ht --by low --categorical race --single-row ht --no-overall --digits 2",
            {"variables": ["age", "race", "ht"], "by": "low", "categorical": "race", "single_row": "ht"}
            | {"overall": False, "digits": 2},
        ),
        (
            "smoke --survey-weights lwt --subset 'age > 20' --levels smoke 0=No --label bwt=Unused",
            {"variables": "smoke", "weights": "lwt", "subset": "age > 20", "levels": {"smoke": {0: "No"}}},
        ),
    ],
)
def test_the_table_equals_that_of_the_api(run_cli, flags, options):
    assert run_cli("table-one", "births.csv", *shlex.split(flags)) == (
        f"{gk.table_one(BIRTHS, **options)}\n",
        "",
    )


def test_the_suffix_selects_the_format(run_cli, tmp_path):
    assert run_cli("table-one", "births.csv", "age", "-o", "table.md").out == ""
    assert (tmp_path / "table.md").read_text() == gk.table_one(BIRTHS, "age").to_markdown()


@pytest.mark.parametrize(
    "flags, message",
    [
        ("births.csv agee", "Did you mean 'age'"),
        ("births.csv --by low --by ht", "one --by column"),
        ("births.csv -o table.png", "no png form"),
        ("births.csv -o births.csv", "also an input"),
        (".", "one file"),
    ],
)
def test_invalid_arguments_are_refused(run_cli, flags, message):
    assert message in run_cli("table-one", *shlex.split(flags), status=1).err


def test_a_syntax_error_in_the_subset_is_not_a_missing_column(run_cli):
    assert "no column" not in run_cli("table-one", "births.csv", "age", "--subset", "age >", status=1).err
