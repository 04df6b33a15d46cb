"""Every dialect of a file gives the same table, or an error that names the cause."""

import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from glmkit import GlmkitError, GlmkitWarning
from glmkit.files import read_rows, read_table
from glmkit.files.csv_output import append_numeric_columns
from glmkit.files.read import read_lines

CLEAN = "y,dose,group\n1,0.5,Mild\n0,,None\n1,-2.25,Sévère\n0,1250.5,None\n"
TABLE = pd.DataFrame(
    {
        "y": [1, 0, 1, 0],
        "dose": [0.5, np.nan, -2.25, 1250.5],
        "group": pd.Categorical(["Mild", "None", "Sévère", "None"]),
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Trial 7, second wave\n\n" + EUROPEAN,
    "padded title": "Trial 7,,\nExported,today,\n,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("Mild\n", "Mild\n\n,,\n  \n") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("group,", "group"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces and quotes": CLEAN.replace(",Mild", ', "Mild"'),
    "NA": CLEAN.replace(",,", ",NA,"),
    "point for missing": EUROPEAN.replace(";;", "; . ;"),
    "minus sign": CLEAN.replace("-", "−"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "row names": TABLE.to_csv(),
}


@pytest.mark.parametrize("columns", [None, ["group", "y", "dose"]])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_table(write_file, dialect, columns):
    assert_frame_equal(read_table(write_file(DIALECTS[dialect]), columns), TABLE)


@pytest.mark.parametrize(
    "suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "xlsx", "parquet", "feather", "dta", "dta.gz"]
)
def test_every_format_gives_the_same_table(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    if suffix == "feather":
        TABLE.to_feather(path)
    elif suffix.startswith("dta"):
        TABLE.to_stata(path, write_index=False, version=118)
    else:
        {"xlsx": TABLE.to_excel, "parquet": TABLE.to_parquet}.get(suffix, TABLE.to_csv)(path, index=False)
    assert_frame_equal(read_table(path), TABLE, check_dtype=False)
    text, values = read_rows(path, ["dose"])
    assert text.loc[:1].to_numpy().tolist() == [["1", "0.5", "Mild"], ["0", "", "None"]]
    assert_frame_equal(values, TABLE[["dose"]])
    assert len(read_rows(path, [])[1]) == 4

    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(GlmkitError, match="Cannot read"):
        read_table(path)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EUROPEAN.encode())))
    assert_frame_equal(read_table("-"), TABLE)


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        ("x\n1\n2\n1O\n", r"'1O' on line 4 .* --na='1O'", {"na": ["1O"]}, [1, 2, np.nan]),
        ("x\n1\n2\n3+\n", "--as-text x", {"as_text": ["x"]}, ["1", "2", "3+"]),
        ("x\nyes\nYes\nYes\n", "'yes' on line 2 .* 'Yes'", {"letter_case": "merge"}, ["Yes"] * 3),
        ("x\nAA\nAa\naa\n", "--letter-case keep", {"letter_case": "keep"}, ["AA", "Aa", "aa"]),
        ("x;y\n1.250;1\n980;0\n", "1.25 or 1250.*--decimal", {"decimal": ","}, [1250, 980]),
        ("x;y\n1,250;1\n980;0\n", "--decimal", {"decimal": ","}, [1.25, 980]),
        ('x,y\n"1,250",1\n980,0\n', "--decimal", {"decimal": "."}, [1250, 980]),
        ("x\n01/02/2024\n", "day or the month", {"as_text": ["x"]}, ["01/02/2024"]),
        ("x y\n1 2\n3 4\n", "--sep", {"sep": " "}, [1, 3]),
    ],
)
def test_error_names_an_option_that_resolves_it(write_file, text, message, option, expected):
    with pytest.raises(GlmkitError, match=message):
        read_table(write_file(text), ["x"])
    assert read_table(write_file(text), ["x"], **option).x.tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_require_the_option(write_file, encoding):
    path = write_file(CLEAN, encoding=encoding)
    with pytest.raises(GlmkitError, match="--encoding"):
        read_table(path)
    assert_frame_equal(read_table(path, encoding=encoding), TABLE)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("xs,y\n1,2\n", {}, "Did you mean 'xs'"),
        ("x,x\n1,2\n", {}, "Columns 1 and 2"),
        ("x,y\n1,a\n2,b,c\n3,d\n", {}, "more cells on line 3"),
        ('x,y\n1,a\n2,"b\n3,d\n', {}, "line 3 .* quote"),
        ('Title\nx,y\n1,"two\nlines"\n\n2,b\nl,c\n', {}, "'l' on line 7"),
        ("x\n" + "".join(f"{i} kg\n" for i in range(20)), {}, "a number with a unit"),
        ("x\n2024-01-31\n2024-02-31\n", {}, "'2024-02-31' on line 3"),
        ("x\n1.5\n(2.5)\n(3.5)\n", {}, r"'\(2.5\)' on line 3"),
        ("x\n1.5\n<0.5\n<0.5\n", {}, "'<0.5' on line 3"),
        (CLEAN, {"sep": "::"}, "--sep"),
        (CLEAN, {"decimal": ";"}, "--decimal"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        (CLEAN, {"header_line": 40}, "--header-line"),
        (CLEAN, {"na": "-99"}, "list of strings"),
    ],
)
def test_invalid_input_raises(write_file, text, options, message):
    with pytest.raises(GlmkitError, match=message):
        read_table(write_file(text), ["x"], **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X,y\n1,a\n2,b\n3,c\n", "column 'X' is used"),
        ("x,y,z\n1,a,a\n2,b\n3,c,c\n", "fewer cells on line 3"),
        ("id,x\na,1\nb,2\nc,3\nTotal,6\n", "line 5 .* summary row"),
    ],
)
def test_irregular_files_are_read_with_a_warning(write_file, text, message):
    with pytest.warns(GlmkitWarning, match=message):
        assert read_table(write_file(text), ["x"]).x.tolist() == [1, 2, 3]


def test_typo_in_a_late_chunk_raises(write_file):
    path = write_file("x;y\n" + "1,5;1\n" * 300_000 + "2,S;0\n")
    with pytest.raises(GlmkitError, match="'2,S' on line 300002"):
        read_table(path)
    assert read_table(path, na=["2,S"]).x.sum() == 450_000


def test_only_requested_columns_are_checked_and_incomplete_rows_are_retained(write_file):
    table = read_table(write_file("x,note,note\n1,Yes,1\n,yes,2\n3,,oops\n"), ["x"])
    assert_frame_equal(table, pd.DataFrame({"x": [1, np.nan, 3]}))


def test_a_numeric_code_for_missing_matches_by_value(write_file):
    assert read_table(write_file("x;y\n1,5;1\n-99,0;0\n"), na=["-99"]).x.isna().tolist() == [False, True]


@pytest.mark.parametrize("levels", [["<30", ">=30"], ["10 mg", "20 mg"], ["Partial", "Total"]])
def test_levels_that_resemble_numbers_or_totals(write_file, levels):
    assert (
        read_table(write_file("x,y\n" + "".join(f"{level},1\n" for level in levels * 2))).x.tolist()
        == levels * 2
    )


def test_booleans_in_any_case(write_file):
    assert read_table(write_file("x,y\nTRUE,1\n false,1\nNA,1\nTrue,1\n")).x.tolist() == [
        True,
        False,
        pd.NA,
        True,
    ]


@pytest.mark.parametrize("template", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%y"])
def test_dates_in_any_format(write_file, template):
    dates = pd.to_datetime(["2024-02-01", "2024-01-31"])
    assert read_table(write_file("x,y\n" + "".join(f"{d:{template}},1\n" for d in dates))).x.tolist() == list(
        dates
    )


def test_read_rows_returns_cells_verbatim(write_file):
    path = write_file('Title\nid;stage;x;note;\n007;1;1,50;NA;\n\n008;2;;"a;\nb";\n')
    text, values = read_rows(path, ["stage", "x"], as_text=["stage"])
    assert list(text.columns) == ["id", "stage", "x", "note"]
    assert text.to_numpy().tolist() == [["007", "1", "1,50", "NA"], ["008", "2", "", "a;\nb"]]
    assert_frame_equal(values, pd.DataFrame({"stage": pd.Categorical(["1", "2"]), "x": [1.5, np.nan]}))


@pytest.mark.parametrize("output_separator", [",", "\t"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("0,,None", ",,"),
        CLEAN.replace("Mild\n", "Mild\n\n"),
        CLEAN.replace("Mild", '"Mi,\nld"'),
        CLEAN.replace("Mild", " 007 "),
    ],
)
def test_read_lines_matches_read_rows(write_file, content, output_separator):
    path, new_columns = write_file(content), pd.DataFrame({"new": [1 / 3, np.nan, -np.inf, 1e-30]})
    text, values = read_rows(path, ["dose"])
    names, lines, line_values = read_lines(path, ["dose"], output_separator, None)
    assert_frame_equal(line_values, values)
    expected = text.join(new_columns).to_csv(index=False, sep=output_separator, lineterminator="\n")
    assert b"".join(append_numeric_columns(names, lines, new_columns, output_separator)).decode() == expected


@pytest.mark.parametrize("size", [1, 9, 20])
@pytest.mark.parametrize("last", ["z", '"z\n\nz,\nz"'])
def test_result_is_independent_of_chunk_size(write_file, monkeypatch, size, last):
    path = write_file(f"n,flag,label,code\n1,true,,1\n2,,,2\n\n,false,a,x\n4.5,true,b,y\n5,true,{last},z\n")
    expected = read_table(path)
    monkeypatch.setattr("glmkit.files.delimited.CHUNK_BYTES", size)
    assert_frame_equal(read_table(path), expected)
    with pytest.raises(GlmkitError, match="'1o' on line 6"):
        read_table(write_file("x,y\n1,1\n2,1\n\n3,1\n1o,1\n"))
    with pytest.raises(GlmkitError, match="never closed"):
        read_table(write_file('x,y\n1,1\n2,1\n3,"a\n4,1\n'))


def test_stored_levels_keep_their_order(tmp_path):
    pd.DataFrame({"x": pd.Categorical(["high", "low"], ["low", "high"])}).to_parquet(tmp_path / "a.parquet")
    assert list(read_table(tmp_path / "a.parquet").x.cat.categories) == ["low", "high"]


def test_the_sheet_with_the_columns_is_found(write_workbook):
    path = write_workbook(
        Notes=[["About"]], Data=[["Title"], [], ["x", "y"], [1.234, "1,5"], [], [2, "2.500,0"]]
    )
    assert read_table(path, ["x", "y"]).to_dict("list") == {"x": [1.234, 2], "y": [1.5, 2500]}


def test_ambiguous_sheet_requires_the_option(write_workbook):
    path = write_workbook(A=[["x"], [1]], B=[["x", "y"], [1, "a\nb"], [2], ["#DIV/0!"]])
    with pytest.raises(GlmkitError, match=r"'A', 'B'.*--sheet"):
        read_table(path, ["x"])
    with pytest.raises(GlmkitError, match="row 4 of sheet 'B'"):
        read_table(path, ["x"], sheet="B")
    assert read_table(path, ["x"], sheet=2).x.tolist() == [1]


def test_files_that_cannot_be_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)
    for name, message in {"absent.csv": "no file", "old.xls": "Save", "two.zip": "2 files"}.items():
        with pytest.raises(GlmkitError, match=message):
            read_table(tmp_path / name)


def test_a_missing_extra_is_named(monkeypatch, write_workbook):
    path = write_workbook(A=[["x"], [1]])
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(GlmkitError, match=r"glmkit\[files\]"):
        read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        "y;x\n1;1,5\n2;2,25\n4;4.125\n",
        'y,x\n1,1.5\n2,250.25\n4,"4,125"\n',
        "y;x\n1,5;1\n2;2\n4;4.125\n",
        "y;x\n1,5;980\n2;2500\n4;4.125\n",
    ],
)
def test_mistyped_decimal_mark_is_not_parsed_as_grouping(write_file, text):
    with pytest.raises(GlmkitError, match=r"'4.125' on line 4 .* 4\.125 or 4125.*--decimal"):
        read_table(write_file(text))
    assert read_table(write_file(text), decimal="," if ";" in text else ".").x[2] == 4125


@pytest.mark.parametrize("other", ["980", "1.250,5", "1.250.000", "2.500"])
def test_columns_that_group_their_digits_are_read(write_file, other):
    assert read_table(write_file(f"y;x\n1,5;{other}\n2;4.125\n")).x[1] == 4125


def test_worksheet_text_cell_with_ambiguous_decimal_mark_raises(write_workbook):
    path = write_workbook(A=[["x", "y"], ["5,130", 1.5], ["4,250", 2]])
    with pytest.raises(GlmkitError, match=r"5\.13 or 5130"):
        read_table(path)
    assert [read_table(path, decimal=mark).x[0] for mark in ",."] == [5.13, 5130]


@pytest.mark.parametrize("word", ["n.a.", "N.D.", "-", "?", "missing", "#VALUE!", "refused"])
def test_a_column_of_numbers_that_are_mostly_absent(write_file, word):
    path = write_file("x,y\n1.5,1\n2.5,1\n3.5,1\n" + f"{word},1\n" * 9)
    with pytest.raises(GlmkitError, match=r"line 5 .*--na="):
        read_table(path)
    assert read_table(path, na=[word]).x.sum() == 7.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g,h\na,u\nSmith, J,NA\nb,v\n", "more cells on line 3"),
        ("g,h\na,u\nSmith, J,,v\nb,v\n", "more cells on line 3"),
        ('"g","h"\n"1","a","u"\n"2","b",NA\n', "row.names=FALSE"),
        ("g,h\r\na,u\r\ng,h\r\nb,v\r\n", "header comes again on line 3"),
    ],
)
def test_misaligned_cells_raise(write_file, text, message):
    with pytest.raises(GlmkitError, match=message):
        read_table(write_file(text), ["g", "h"])


@pytest.mark.parametrize("other", ["Don't know.", "Don’t know", "Don't  know", "Don't know\u200b"])
def test_label_variants_require_letter_case_option(write_file, other):
    path = write_file(f"g,y\nDon't know,1\n{other},0\nDon't know,0\nA+,1\nA-,0\n")
    with pytest.raises(GlmkitError, match=r"line 3 .* --letter-case"):
        read_table(path)
    assert read_table(path, letter_case="merge").g.tolist() == [*["Don't know"] * 3, "A+", "A-"]
    assert read_table(path, letter_case="keep").g.nunique() == 4


def test_lakhs_and_full_width_digits(write_file):
    path = write_file('x,y\n"1,25,000",８２．５\n"12,34,567.5",1.5\n')
    assert read_table(path).to_numpy().tolist() == [[125_000, 82.5], [1_234_567.5, 1.5]]


@pytest.mark.parametrize("has_index", [False, True])
def test_row_of_labels_equal_to_the_column_names_is_data(write_file, has_index):
    frame = pd.DataFrame({"case": ["case"] * 4 + ["control"] * 2, "exposed": ["no", "exposed"] * 3})
    path = write_file(frame.to_csv(index=has_index))
    assert read_table(path, ["case", "exposed"]).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("header", ["case,exposure", "status,exposure"])
def test_data_row_is_not_the_header_when_a_requested_column_is_absent(write_file, header):
    with pytest.raises(GlmkitError, match="has no column"):
        read_table(write_file(f"{header}\ncase,no\ncase,exposed\ncontrol,exposed\n"), ["case", "exposed"])


@pytest.mark.parametrize("columns", [None, ["g"]])
@pytest.mark.parametrize("second", ["g,x\nc,7", "h,z\nc,7", "Table 2\ng,x,z\n" + "c,7,8\n" * 9])
def test_second_table_raises_and_last_line_selects_the_first(write_file, second, columns):
    path = write_file(f"g,x\na,1\nb,5\na,2\nb,4\n\n{second}\n")
    with pytest.raises(GlmkitError, match="second table"):
        read_table(path, columns)
    assert read_table(path, ["g"], last_line=5).g.tolist() == list("abab")


def test_survey_export_header_rows_are_skipped(write_file):
    import_ids = '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"'
    path = write_file(f'Q1,Q2\n"How old,\nin years?",Smoker?\n{import_ids}\n31,Yes\n45,No\n')
    with pytest.warns(GlmkitWarning, match="import ids on line 4"):
        assert read_table(path).to_dict("list") == {"Q1": [31, 45], "Q2": ["Yes", "No"]}


def test_second_header_row_raises_and_first_line_skips_it(write_file):
    path = write_file("g,x,y\nGroup?,Age?,Weight?\na,31,70\nb,45,81\n")
    with pytest.raises(GlmkitError, match=r"line 2 .* second header row.*--first-line 3"):
        read_table(path, ["g"])
    assert read_table(path, ["g"], first_line=3).g.tolist() == ["a", "b"]


@pytest.mark.parametrize("notes", [('"better', 'height 71"'), ('"', '"'), ('"better', '"a" b')])
@pytest.mark.parametrize("template", ["{x},{note}", "{note},{x}"])
def test_stray_quotes_raise_and_literal_quoting_reads_every_row(write_file, notes, template):
    cells = [("x", "note"), (5, "ok"), (2, notes[0]), (9, "ok"), (4, notes[1]), (1, "ok")]
    path = write_file("".join(template.format(x=x, note=note) + "\n" for x, note in cells))
    with pytest.raises(GlmkitError, match=r"line 3 .*--quotes literal"):
        read_table(path, ["x"])
    assert read_table(path, ["x"], quotes="literal").x.tolist() == [5, 2, 9, 4, 1]


def test_standard_quoting_accepts_a_cell_whose_lines_resemble_rows(write_file):
    assert read_table(write_file('x,g\n1,"a\nb,c"\n2,d\n'), quotes="standard").g.tolist() == ["a\nb,c", "d"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_long_cell_is_accepted(write_file, quote):
    assert read_table(write_file(f"x,note\n1,{quote}{'a' * 200_000}{quote}\n\n5,b\n"), ["x"]).x.tolist() == [
        1,
        5,
    ]


def test_na_in_a_text_column_is_a_label_if_quoted_or_declared(write_file):
    quoted = read_table(write_file('g,y\n"NA",1\n"ZA",3\nNA,7\n'), as_text=["g"]).g
    assert quoted[:2].tolist() == ["NA", "ZA"] and quoted.isna().tolist() == [False, False, True]
    assert read_table(write_file("g,y\n007,1\nNA,3\n"), as_text=["g"]).g.isna().tolist() == [False, True]
    path = write_file("g,y\nNA,1\nZA,3\n")
    with pytest.raises(GlmkitError, match=r"'NA' on line 2 .*--not-na"):
        read_table(path, as_text=["g"])
    assert read_table(path, not_na=["NA"]).g.tolist() == ["NA", "ZA"]
    assert read_table(path, as_text=["g"], na=["NA"]).g.isna().tolist() == [True, False]


def test_dates_keep_their_times(write_file):
    dates = read_table(write_file("x,y\n31/01/2024 14:30,1\n01/02/2024,5\n")).x
    assert dates.tolist() == [pd.Timestamp("2024-01-31 14:30"), pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("content", "description"),
    [(b"SQLite format 3\0", "SQLite"), (b"ARROW1\0\0", "Feather"), (b"\1\0\0\0\0", "unknown")],
)
def test_binary_content_is_named(tmp_path, content, description):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(GlmkitError, match=f"is binary.*{description}"):
        read_table(tmp_path / "data.csv")
