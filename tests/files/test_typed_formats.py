"""Typed formats keep their types and labels, and every writable format round-trips."""

import csv
import datetime
import decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pyreadstat
import pytest

from glmkit import GlmkitError
from glmkit.files import read_rows, read_table

TYPED_WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": partial(pd.DataFrame.to_stata, write_index=False, version=118),
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "xpt": partial(pyreadstat.write_xport, file_format_version=5),
}
UNTYPED_WRITERS = {
    "csv": pd.DataFrame.to_csv,
    "csv.gz": partial(pd.DataFrame.to_csv, index=False, quoting=csv.QUOTE_NONNUMERIC),
    "tsv": partial(pd.DataFrame.to_csv, index=False, sep="\t"),
    "xlsx": pd.DataFrame.to_excel,
}
LABELS = ["Total", "Average", "NA", "007", "7", "1", "None", "a, b", 'say "no"', "two\nlines", "SD", "é"]


@pytest.mark.parametrize("suffix", [*TYPED_WRITERS, *UNTYPED_WRITERS])
def test_random_tables_round_trip_or_raise(tmp_path, suffix):
    generator, path, error_count = np.random.default_rng(0), tmp_path / f"table.{suffix}", 0
    for _ in range(25):
        row_count, columns = generator.integers(5, 60), {}
        for name in generator.permutation(["treated", "exposed", "total", "n"])[
            : generator.integers(2, 5)
        ].tolist():
            levels = [name, *generator.choice(LABELS, generator.integers(1, 4), replace=False)]
            choices = [levels, levels, [0, 1], np.arange(-8, 400) / 4]
            columns[name] = generator.choice(choices[generator.integers(4)], row_count).tolist()
        frame = pd.DataFrame(columns)
        (TYPED_WRITERS | UNTYPED_WRITERS)[suffix](frame, path)
        # In an untyped file, the label 007 is also a number, and the label NA is also a missing value.
        text_columns = [name for name, values in columns.items() if isinstance(values[0], str)]
        options = {"as_text": text_columns, "not_na": ["NA"]} if suffix in UNTYPED_WRITERS else {}
        try:
            assert read_table(path, list(columns), **options).to_dict("list") == columns
        except GlmkitError:
            error_count += 1
    assert error_count <= 5


@pytest.mark.parametrize("suffix", TYPED_WRITERS)
def test_strings_stay_strings(tmp_path, suffix):
    columns = {"zip": ["02134", "2134"], "g": ["NA", "."], "day": ["2024-01-31"] * 2, "x": [0.0, 2.5]}
    TYPED_WRITERS[suffix](pd.DataFrame(columns), path := tmp_path / f"data.{suffix}")
    assert read_table(path).to_dict("list") == columns


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("levels", [["2", "1"], [1, 2]])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_categorical_stays_a_factor(tmp_path, suffix, levels, is_ordered):
    frame = pd.DataFrame({"g": pd.Categorical([*levels[::-1], None], levels, is_ordered)})
    TYPED_WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    column = read_table(path).g
    assert list(column.cat.categories) == levels and column.cat.codes.tolist() == [1, 0, -1]


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_unordered_dictionary_has_sorted_levels_and_an_enum_keeps_its_order(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    write = pa.parquet.write_table if suffix == "parquet" else pa.feather.write_feather
    write(pa.table({"g": pa.array(["yes", "no"]).dictionary_encode()}), path)
    assert list(read_table(path).g.cat.categories) == ["no", "yes"]
    frame = pl.DataFrame({"g": pl.Series(["high", "low", "mid"], dtype=pl.Enum(["low", "mid", "high"]))})
    frame.write_parquet(path) if suffix == "parquet" else frame.write_ipc(path)
    assert list(read_table(path).g.cat.categories) == ["low", "mid", "high"]


def test_decimals_dates_and_nullable_booleans(tmp_path):
    columns = {
        "x": [decimal.Decimal("1.5"), None],
        "day": [datetime.date(2024, 1, 31), None],
        "b": [True, None],
    }
    pa.parquet.write_table(pa.table(columns), tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet")
    assert [dtype.kind for dtype in table.dtypes] == ["f", "M", "b"] and table.loc[1].isna().all()


@pytest.fixture(params=["dta", "sav"])
def labelled_file(tmp_path, request):
    path = tmp_path / f"survey.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(
        pd.DataFrame({"grade": [5, 1, 9, 2], "age": [30, 72, 41, 99]}),
        path,
        column_labels={"grade": "Tumour grade"},
        variable_value_labels={
            "grade": {1: "Low", 2: "Other", 5: "Other", 9: "Refused"},
            "age": {72: "72 or older", 99: "Refused"},
        },
    )
    return path


def test_labelled_values_keep_code_and_label(labelled_file):
    table = read_table(labelled_file)
    assert list(table.grade.cat.categories) == ["Low", "Other (2)", "Other (5)", "Refused"]
    assert table.grade[0] == "Other (5)" and table.age.tolist() == [30, 72, 41, 99]
    assert table.attrs == {
        "variable_labels": {"grade": "Tumour grade"},
        "value_codes": {"grade": {"Low": 1, "Other (2)": 2, "Other (5)": 5, "Refused": 9}},
        "value_labels": {"age": {72: "72 or older", 99: "Refused"}},
    }
    assert read_rows(labelled_file, ["age"])[0].age.tolist() == ["30", "72", "41", "99"]


@pytest.mark.parametrize("na", [["Refused"], ["9", "99.0"], [9, 99]])
def test_na_matches_codes_and_labels(labelled_file, na):
    table = read_table(labelled_file, na=na)
    assert table.isna().to_dict("list") == {"grade": [0, 0, 1, 0], "age": [0, 0, 0, 1]}


def test_spss_user_missing_values_and_string_codes(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"x": [1.5, -9], "sex": ["M", "F"]}),
        tmp_path / "data.sav",
        missing_ranges={"x": [-9]},
        variable_value_labels={"sex": {"F": "Female", "M": "Male"}},
    )
    table = read_table(tmp_path / "data.sav")
    assert table.x.isna().tolist() == [False, True] and table.sex.tolist() == ["Male", "Female"]


@pytest.mark.parametrize("suffix", ["sav", "xpt", "sas7bdat", "feather", "xlsx"])
def test_corrupt_file_raises(tmp_path, suffix):
    (tmp_path / f"data.{suffix}").write_text("x,y\n1,2\n")
    with pytest.raises(GlmkitError, match="Cannot read"):
        read_table(tmp_path / f"data.{suffix}")


@pytest.mark.parametrize(
    "suffix, option", [("parquet", "last_line"), ("feather", "header_line"), ("dta", "first_line")]
)
def test_line_options_that_do_not_apply_are_refused(tmp_path, suffix, option):
    path = tmp_path / f"table.{suffix}"
    TYPED_WRITERS[suffix](pd.DataFrame({"x": [1.5, 2.5, 3.5]}), path)
    with pytest.raises(GlmkitError, match=f"--{option.replace('_', '-')} does not apply"):
        read_table(path, **{option: 2})
