"""Worksheet features that have no equivalent in delimited text."""

import zipfile

import openpyxl
import pandas as pd
import pytest

from glmkit import GlmkitError
from glmkit.files import read_table

ROWS = [["g", "x", "y"], ["a", 1, 7], ["b", 5, 2], ["a", 3, 9]]


def modify_sheet(path, modify):
    book = openpyxl.load_workbook(path)
    modify(book["A"])
    book.save(path)
    return path


def test_vertically_merged_cell_applies_to_each_row(tmp_path):
    frame = pd.DataFrame({"site": list("AAABBB"), "id": range(6), "y": [1, 3, 2, 7, 5, 6.5]})
    frame.set_index(["site", "id"]).to_excel(tmp_path / "data.xlsx")
    assert read_table(tmp_path / "data.xlsx").to_dict("list") == frame.to_dict("list")


def test_horizontally_merged_cell_raises_only_if_its_column_is_requested(write_workbook):
    path = modify_sheet(write_workbook(A=ROWS), lambda sheet: sheet.merge_cells("B3:C3"))
    assert read_table(path, ["g"]).g.tolist() == list("aba")
    with pytest.raises(GlmkitError, match=r"'y' on row 3 .* merged"):
        read_table(path, ["y"])


def test_merged_title_and_header_are_not_data(write_workbook):
    path = write_workbook(A=[["Trial 7"], ["g", "Pressure"], [None, "x", "y"], *ROWS[1:]])
    modify_sheet(path, lambda sheet: list(map(sheet.merge_cells, ["A1:C1", "A2:A3", "B2:C2"])))
    assert read_table(path, ["g"]).g.tolist() == list("aba")
    assert read_table(path, ["g", "y"]).y.tolist() == [7, 2, 9]


@pytest.mark.parametrize(
    ("cell_xml", "expected"),
    [
        ("><f>1+1</f><v></v>", None),
        ("><f>1+1</f>", None),
        ('><f t="shared" si="0"/><v/>', None),
        ("><f>1+1</f><v>0</v>", None),
        ("><f>1+1</f><v>2</v>", [1, 5, 3, 2]),
        (' t="str"><f>""</f><v></v>', [1, 5, 3]),
    ],
)
def test_formula_needs_a_cached_value(write_workbook, cell_xml, expected):
    path = write_workbook(A=[*ROWS, ["b", "=1+1", 4]])
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"><f>1+1</f><v></v>", cell_xml.encode()))
    assert read_table(path, ["y"]).y.tolist() == [7, 2, 9, 4]
    if expected:
        assert read_table(path).x.dropna().tolist() == expected
    else:
        with pytest.raises(GlmkitError, match=r"'x' on row 5 .* no cached value"):
            read_table(path)


def test_error_value_is_not_a_level(write_workbook):
    path = write_workbook(A=[*ROWS, ["#NULL!", 2, 4]])
    with pytest.raises(GlmkitError, match=r"'#NULL!' on row 5 .* error value"):
        read_table(path)
    assert read_table(path, na=["#NULL!"]).g.count() == 3


def test_last_cell_of_the_grid_does_not_expand_the_table(write_workbook):
    path = modify_sheet(
        write_workbook(A=ROWS), lambda sheet: setattr(sheet["XFD1048576"], "number_format", "0.0")
    )
    assert read_table(path).shape == (3, 3)
    modify_sheet(path, lambda sheet: setattr(sheet["XFD1048576"], "value", "x"))
    with pytest.raises(GlmkitError, match="column XFD and row 1048576"):
        read_table(path)
