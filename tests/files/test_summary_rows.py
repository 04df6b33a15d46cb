"""Arithmetic decides which rows are totals or means."""

import numpy as np
import pandas as pd
import pytest

from glmkit import GlmkitError, GlmkitWarning
from glmkit.files import read_rows, read_table


def test_empty_rows_of_a_sheet_are_kept_above_its_total(write_workbook):
    path = write_workbook(A=[["id", "x"], ["a", 1], [], ["b", 3], ["Total", 4], ["", ""]])
    with pytest.warns(GlmkitWarning, match="row 5"):
        assert read_rows(path, ["x"])[0].x.tolist() == ["1", "", "3"]


@pytest.mark.parametrize(
    "rows",
    [
        "a,1\nb,2\nc,3\nN,3\nMean,2\n",
        "a,1\nb,2\nMax,3\nTotal,6\nMean,2\n",
        "a,1\nb,2\nc,3\n,\nMean,2\nStd. dev.,1\nMax,3\nN,3\n",
        'a,1\nb,2\nc,3\nTotal:,6\n\n"Source: a survey,\nsecond wave",\n',
    ],
)
def test_labelled_footer_is_dropped(write_file, rows):
    path = write_file("id,x\n" + rows)
    with pytest.warns(GlmkitWarning, match="summary row"):
        assert read_table(path, ["x"]).x.tolist() == [1, 2, 3]
    with pytest.warns(GlmkitWarning, match="summary row"):
        assert read_rows(path, ["x"])[1].x.dropna().tolist() == [1, 2, 3]


COUNTS = "".join(f"{'ab'[i % 2]};{i % 2};{100 * i};{i},5\n" for i in range(12))


@pytest.mark.parametrize(
    "footer",
    [";6;6600;72", ";;6600;", ";6;6.600,0;72,1\n;;;", "Summe;6;6600;6", ";6;6600;72\n\nSource: a survey;;;"],
)
@pytest.mark.parametrize("columns", [["n"], ["y", "n", "x"]])
def test_unlabelled_totals_raise_and_an_option_resolves_them(write_file, footer, columns):
    clean = read_table(write_file(f"g;y;n;x\n{COUNTS}"), columns)
    path = write_file(f"g;y;n;x\n{COUNTS}{footer}\n")
    with pytest.raises(GlmkitError, match=r"line 14 .*--summary-rows drop"):
        read_table(path, columns)
    with pytest.warns(GlmkitWarning, match="line 14 .* summary row"):
        table = read_table(path, columns, summary_rows="drop")
    pd.testing.assert_frame_equal(table.dropna(), clean, check_dtype=False)
    assert read_table(path, columns, summary_rows="keep").n.max() == 6600
    assert read_rows(path, columns)[1].n.max() == 6600


def test_totals_of_either_sign_in_a_sheet(write_workbook):
    rows = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(GlmkitError, match="row 32"):
        read_table(write_workbook(A=[["x", "y"], *rows.tolist(), rows.sum(axis=0).tolist()]))


@pytest.mark.parametrize("noise", [0, 0.003])
def test_a_dilution_series_keeps_its_last_row(write_file, noise):
    dose = 0.125 * 2.0 ** np.arange(12)
    signals = 3.1 * dose * np.random.default_rng(0).normal(1, noise, (3, 12))
    table = pd.DataFrame({"dose": dose, **dict(zip("abc", signals.round(2)))})
    assert len(read_table(write_file(table.to_csv(index=False)))) == 12


def test_a_row_that_is_only_near_the_sums_stays(write_file):
    sales = np.random.default_rng(0).uniform(10, 90, 15)
    sales = np.append(sales, 1.005 * sales.sum())
    table = pd.DataFrame({"firm": range(16), "usd": sales, "eur": 0.92 * sales}).round(2)
    assert len(read_table(write_file(table.to_csv(index=False)))) == 16


@pytest.mark.parametrize("rows", ["1,4 2,5 3,7 6,16", "1,3 2,3 3,3 4,3 5,3 15,3"])
def test_unlabelled_totals_of_a_short_table_raise(write_file, rows):
    with pytest.raises(GlmkitError, match=f"line {len(rows.split()) + 1} "):
        read_table(write_file("\n".join(["x,y", *rows.split()])))


@pytest.mark.parametrize(
    "rows",
    [
        "1,1 2,2 3,3",
        "1,0 0,1 1,1 0,0 2,2",
        "1,0 0,1 " + "0,0 " * 20 + "1,1",
        "-1,-1 -1,1 1,-1 1,1 " * 4 + "0,0",
        "1,5 2,3 3,8 6,1 12,4 24,7",
        "1,a 1,b 1,a 3,b",
    ],
)
def test_coincidental_sums_are_data(write_file, rows):
    assert len(read_table(write_file("\n".join(["x,y", *rows.split()])), ["x"])) == len(rows.split())


@pytest.mark.parametrize("labels", ["NY SD", "a Mean b", "Subtotal Total Total", "Subtotal a"])
def test_labels_that_resemble_summaries_stay(write_file, labels):
    path = write_file("id,x\n" + "".join(f"{label},1\n" for label in labels.split()))
    assert read_table(path).id.tolist() == labels.split()


@pytest.mark.parametrize(
    "rows",
    [
        "a,1\na,2\na Total,3\nb,3\nb Total,3\nGrand Total,6\n",
        "a,1\na,2\nSubtotal,3\nb,3\nSubtotal,3\nTotal,6\n",
        "Total,6\na,1\nb,2\nc,3\n",
        "a,1\nb,2\nTotal,3\nc,3\n",
    ],
)
def test_labelled_summary_among_the_data_raises(write_file, rows):
    path = write_file("id,x\n" + rows)
    with pytest.raises(GlmkitError, match=r"among the data.*--summary-rows"):
        read_table(path, ["x"])
    with pytest.warns(GlmkitWarning, match="summary row"):
        assert read_table(path, ["x"], summary_rows="drop").x.tolist() == [1, 2, 3]


def test_unlabelled_total_followed_by_data_raises(write_file):
    with pytest.raises(GlmkitError, match="line 14"):
        read_table(write_file(f"g;y;n;x\n{COUNTS};6;6600;72\n{COUNTS}"), ["n"])


def test_unlabelled_means_raise(write_file):
    rows = "".join(f"{i},{20 + 3 * i},{i * i % 7}\n" for i in range(1, 13))
    with pytest.raises(GlmkitError, match="line 14"):
        read_table(write_file(f"id,age,y\n{rows},39.5,2.25\n"), ["age"])


@pytest.mark.parametrize(
    "rows",
    ["Good,3 Poor,1 Good,4 Average,9", "Good,3 Poor,1 Good,3 Average,2", "Average,7 Good,3 Poor,2 Average,4"],
)
def test_level_whose_numbers_are_no_summary_is_data(write_file, rows):
    assert len(read_table(write_file("\n".join(["rating,y", *rows.split()])))) == 4


def test_total_includes_rows_of_a_level_named_average(write_file):
    with pytest.warns(GlmkitWarning, match="'Total'"):
        table = read_table(write_file("g,y\nGood,3\nPoor,1\nAverage,2\nAverage,9\nTotal,15\n"))
    assert table.y.tolist() == [3, 1, 2, 9]


def test_total_with_a_rate_is_dropped(write_file):
    with pytest.warns(GlmkitWarning, match="'Total'"):
        assert (
            len(read_table(write_file("g,k,n,rate\na,1,10,.1\nb,8,20,.4\nc,9,50,.18\nTotal,18,80,.225\n")))
            == 3
        )


def test_outlier_near_the_sum_of_one_column_is_data(write_file):
    rows = "".join(f"{i},{i % 2},{i % 7 + 0.5}\n" for i in range(28))
    assert len(read_table(write_file(f"id,y,cost\n{rows}28,1,98\n"))) == 29


def test_footer_is_found_below_many_labels_that_contain_total(write_file):
    rows = "".join(f"total hip replacement {i},{i * i % 11 + 20}\n" for i in range(99))
    with pytest.warns(GlmkitWarning, match="line 101"):
        table = read_table(write_file(f"operation,x\n{rows}Total,2376\n"))
    assert len(table) == 99 and table.x.sum() == 2376
