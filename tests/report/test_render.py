"""Every format shows a table's structure, and shows users' text as text."""

import csv
import dataclasses
import io
import shutil
import subprocess
import sys

import docx
import lxml.html
import openpyxl
import pytest
from wcwidth import wcswidth

from glmkit import GlmkitError, GlmkitWarning
from glmkit.report.render import Row, Span, Table

TABLE = Table(
    ["Variable", "N", "OR", "p"],
    [
        Row(["Low"], "section"),
        Row(["Smoking", "", "", "<0.001"], "group"),
        Row(["No", "115", "—"], "indented"),
        Row(["Yes", "74", "∞"], "indented"),
    ],
    title="Odds",
    spans=[Span("Adjusted", 2, 4)],
    align=["left", "right", "center", "right"],
    footnotes=["OR, odds ratio."],
)
MARKUP_STRINGS = [
    "<b>",
    "50%",
    "a_b",
    "a|b",
    "$x$",
    "=SUM(A1)",
    "[0, 5)",
    "*a*",
    "&amp;",
    "a--b",
    "\\{}#~^",
    "007",
]


def build_uniform_table(text):
    rows = [Row([text], "section"), *(Row([text, text], style) for style in ("group", "indented", "plain"))]
    return Table([text, text], rows, title=text, spans=[Span(text, 1, 2)], footnotes=[text])


def test_text():
    assert str(TABLE).splitlines() == [
        "Odds",
        "─────────────────────────",
        "                Adjusted",
        "               ──────────",
        "Variable    N  OR       p",
        "─────────────────────────",
        "Low",
        "╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌",
        "Smoking            <0.001",
        "  No      115  —",
        "  Yes      74  ∞",
        "─────────────────────────",
        "OR, odds ratio.",
    ]


def test_wide_characters_and_long_spans_keep_columns_aligned():
    rows = [Row([label, "1"]) for label in ("喫煙あり", "q\u0301", "plain")]
    table = Table(["変数", "n"], rows, spans=[Span("A long heading", 1, 2)], align=["left", "right"])
    assert {wcswidth(line) for line in str(table).splitlines()} == {8 + 2 + 14}


def test_control_characters_are_escaped(tmp_path):
    table = build_uniform_table("a\x1b[2J\0\r\nb\u202e")
    assert table.title == r"a\x1b[2J\x00 b\u202e"
    table.to_excel(tmp_path / "a.xlsx")
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active["A1"].value == table.title
    table.to_docx(tmp_path / "a.docx")
    assert docx.Document(tmp_path / "a.docx").paragraphs[0].text == table.title


def test_markdown():
    lines = TABLE.to_markdown().splitlines()
    grid = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:8]]
    assert grid[0] == ["Variable", "N", "Adjusted: OR", "Adjusted: p"]
    assert [rule[0] + rule[-1] for rule in grid[1]] == [":-", "-:", "::", "-:"]
    assert [row[0] for row in grid[2:]] == ["***Low***", "**Smoking**", "&emsp;No", "&emsp;Yes"]
    assert r"&lt;b&gt; a\_b a\|b \$x\$" in build_uniform_table("<b> a_b a|b $x$").to_markdown()
    assert build_uniform_table("1. Note").to_markdown().endswith("\n1\\. Note\n")


def test_html_structure():
    page = lxml.html.fromstring(TABLE._repr_html_())
    assert page.xpath("//th[@colspan=2]//text()") == ["Adjusted"]
    assert page.xpath("//tr[@class='indented']/th/text()") == ["No", "Yes"]
    assert {sum(int(cell.get("colspan", 1)) for cell in row) for row in page.iter("tr")} == {4}


@pytest.mark.parametrize("text", MARKUP_STRINGS)
def test_markup_in_labels_is_escaped(text, tmp_path):
    table = build_uniform_table(text)
    page = lxml.html.fromstring(table.to_html(standalone=True))
    assert [fragment for fragment in page.xpath("//table//text()") if fragment.strip()] == [text] * 12

    table.to_excel(tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(c.value, c.data_type) for row in sheet for c in row if c.value] == [(text, "s")] * 12


def test_word(tmp_path):
    dataclasses.replace(TABLE, footnotes=MARKUP_STRINGS).to_docx(tmp_path / "a.docx")
    document = docx.Document(tmp_path / "a.docx")
    assert [paragraph.text for paragraph in document.paragraphs] == ["Odds", *MARKUP_STRINGS]
    rows = document.tables[0].rows
    assert [cell.text for cell in rows[0].cells] == ["", "", "Adjusted", "Adjusted"]
    assert [cell.text for cell in rows[-1].cells] == ["Yes", "74", "∞", ""]
    assert rows[3].cells[0].paragraphs[0].runs[0].bold
    assert rows[4].cells[0].paragraphs[0].paragraph_format.left_indent > 0


def test_wide_word_table_uses_landscape(tmp_path):
    Table(["0.56, 1.04"] * 9, []).to_docx(tmp_path / "a.docx")
    page = docx.Document(tmp_path / "a.docx").sections[0]
    assert page.page_width > page.page_height


def test_csv_escapes_formulas_but_not_negative_numbers():
    formulas, numbers = ["=SUM(A1)", "@x", "+A1", "-1+2"], ["-0.5", "-1e-05", "-inf", "-1.2, -0.3", "-"]
    _, row = csv.reader(io.StringIO(Table(list("abcdefghi"), [Row(formulas + numbers)]).to_csv()))
    assert row == [f"'{formula}" for formula in formulas] + numbers


def test_latex_escapes_and_rules():
    assert r"\cmidrule(lr){3-4}" in TABLE.to_latex() and r"\begin{tabular}{lrcr}" in TABLE.to_latex()
    assert r"50\% a\_b a\textbar{}b \$x\$ a-{}-b" in build_uniform_table("50% a_b a|b $x$ a--b").to_latex()


def test_latex_warns_of_scripts_that_pdflatex_lacks():
    with pytest.warns(GlmkitWarning, match="XeLaTeX"):
        assert "喫煙" in build_uniform_table("喫煙").to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("repeats", [1, 4], ids=["floating", "longtable"])
def test_latex_compiles(tmp_path, repeats):
    rows = [Row([text, text]) for text in [*MARKUP_STRINGS, "∞ — − < ≥ é Łß β µ ± × ² €"]] * repeats
    table = dataclasses.replace(TABLE, rows=[*rows, *TABLE.rows], title="50% [a]", footnotes=MARKUP_STRINGS)
    (tmp_path / "a.tex").write_text(table.to_latex(standalone=True))
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


def test_save_selects_the_format_by_suffix(tmp_path):
    expected = {
        "a.txt": f"{TABLE}\n",
        "a.HTML": TABLE.to_html(standalone=True),
        "a.md": TABLE.to_markdown(),
        "a.tex": TABLE.to_latex(),
        "a.csv": "\ufeff" + TABLE.to_csv(),
    }
    for name, content in expected.items():
        TABLE.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8") == content
    with pytest.raises(GlmkitError, match=r"\.docx"):
        TABLE.save(tmp_path / "a.pdf")
    with pytest.raises(GlmkitError, match="also an input"):
        TABLE.save(tmp_path / "a.csv", never_over=[tmp_path / "a.csv"])


@pytest.mark.parametrize(("module", "name"), [("docx", "a.docx"), ("openpyxl", "a.xlsx")])
def test_a_missing_extra_is_named(monkeypatch, tmp_path, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(GlmkitError, match=r"glmkit\[office\]"):
        TABLE.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_table_is_immutable():
    header = ["a"]
    table = Table(header, [])
    header.append("b")
    assert table.header == ("a",)
    with pytest.raises(dataclasses.FrozenInstanceError):
        table.title = "New"


@pytest.mark.parametrize(
    "change",
    [
        {"rows": [Row(list("abcde"))]},
        {"align": ["left"]},
        {"spans": [Span("a", 3, 5)]},
        {"spans": [Span("a", 0, 2), Span("b", 1, 3)]},
    ],
)
def test_inconsistent_layouts_are_rejected(change):
    with pytest.raises(GlmkitError):
        dataclasses.replace(TABLE, **change)


def test_word_breaks_long_interaction_labels_between_their_parts(tmp_path):
    labels = {
        "Yes (Race = Black)": "Yes (Race = Black)",
        "Former smoker (Race = Black; Age (years) = 30)": "Former smoker\n(Race = Black;\nAge (years) = 30)",
        "Race or ethnicity × Smoking status": "Race or ethnicity\n× Smoking status",
    }
    rows = [Row([label, *["0.56 (0.11–1.04)"] * 3, "<0.001"], "indented") for label in labels]
    Table(list("abcde"), rows).to_docx(tmp_path / "a.docx")
    document = docx.Document(tmp_path / "a.docx")
    assert [cell.text for cell in document.tables[0].columns[0].cells[1:]] == list(labels.values())
    assert document.sections[0].page_width < document.sections[0].page_height


def test_characters_that_xml_forbids_are_escaped():
    assert build_uniform_table("\ud800\uffff").title == r"\ud800\uffff"
