"""Tables for LaTeX, in the style of booktabs."""

import re
import unicodedata
from collections.abc import Iterable

lazy from pylatexenc.latexencode import unicode_to_latex

from glmkit.errors import warn
from glmkit.report.render.layout import Layout, Row

_PACKAGES = r"\usepackage[T1]{fontenc} \usepackage{booktabs,threeparttable,adjustbox,longtable,amssymb}"
# A float cannot break across pages, and about this many lines fill one.
_MAX_FLOATING_ROWS = 38
# Characters that pylatexenc leaves unescaped although LaTeX changes them, or maps to another package's macro.
_ESCAPE_OVERRIDES = {
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    # After the end of a row or a rule, LaTeX would parse these as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def render(table: Layout) -> str:
    body = _render_longtable(table) if len(table.rows) > _MAX_FLOATING_ROWS else _render_floating_table(table)
    source = "\n".join([f"% Needs {_PACKAGES}", *body, ""])
    if non_ascii := "".join(dict.fromkeys(re.findall(r"[^\x00-\x7f]", source))):
        warn(f"pdfLaTeX may not print {non_ascii!r}. Use XeLaTeX or LuaLaTeX, with a font that has them.")
    return source


def render_document(table: Layout) -> str:
    preamble = [r"\documentclass{article}", r"\usepackage[margin=1in]{geometry}", r"\usepackage{lmodern}"]
    return "\n".join([*preamble, _PACKAGES, r"\begin{document}", render(table) + r"\end{document}", ""])


def _render_floating_table(table: Layout) -> Iterable[str]:
    yield from (r"\begin{table}[htbp]", r"\centering\small")
    yield from (r"\begin{adjustbox}{max width=\linewidth}", r"\begin{threeparttable}")
    if table.title:
        yield rf"\caption{{{_escape_text(table.title)}}}"
    yield rf"\begin{{tabular}}{{{_format_column_spec(table)}}}"
    yield from (*_render_header(table), *_render_body(table), r"\bottomrule", r"\end{tabular}")
    if table.footnotes:
        yield r"\begin{tablenotes}[flushleft]\footnotesize\setlength{\labelsep}{0pt}"
        yield from (rf"\item {_escape_text(note)}" for note in table.footnotes)
        yield r"\end{tablenotes}"
    yield from (r"\end{threeparttable}", r"\end{adjustbox}", r"\end{table}")


def _render_longtable(table: Layout) -> Iterable[str]:
    head = list(_render_header(table))
    yield r"\begingroup\small\setlength{\tabcolsep}{4pt}\setlength{\LTcapwidth}{\linewidth}"
    yield r"\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}\setlength{\LTpost}{3pt}"
    yield rf"\begin{{longtable}}{{@{{\extracolsep{{\fill}}}}{_format_column_spec(table)}}}"
    if table.title:
        yield rf"\caption{{{_escape_text(table.title)}}}\\"
    yield from (*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot")
    yield from (*_render_body(table), r"\end{longtable}", r"\footnotesize")
    yield from (rf"\noindent {_escape_text(note)}\par" for note in table.footnotes)
    yield r"\endgroup\bigskip"


def _format_column_spec(table: Layout) -> str:
    return "".join(align[0] for align in table.align)


def _render_header(table: Layout) -> Iterable[str]:
    yield r"\toprule"
    if table.spans:
        yield _join_cells(
            rf"\multicolumn{{{span.size}}}{{c}}{{{_format_bold(span.label)}}}" for span in table.header_spans
        )
        yield " ".join(rf"\cmidrule(lr){{{span.start + 1}-{span.stop}}}" for span in table.spans)
    yield _join_cells(map(_format_bold, table.header))
    yield r"\midrule"


def _render_body(table: Layout) -> Iterable[str]:
    for index, row in enumerate(table.rows):
        if index and row.style in ("section", "group"):
            yield r"\midrule" if row.style == "section" else r"\addlinespace[2pt]"
        yield _join_cells(_format_cells(row)) + "*" * table.is_heading_of_next_row(index)


def _format_cells(row: Row) -> list[str]:
    if row.style == "section":
        return [rf"\multicolumn{{{len(row.cells)}}}{{l}}{{\itshape {_format_bold(row.cells[0])}}}"]
    first = _format_bold(row.cells[0]) if row.style == "group" else _escape_text(row.cells[0])
    return [r"\hspace*{1em}" * (row.style == "indented") + first, *map(_escape_text, row.cells[1:])]


def _join_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_bold(text: str) -> str:
    return text and rf"\textbf{{{_escape_text(text)}}}"


def _escape_text(text: str) -> str:
    # Doubled hyphens, commas and apostrophes would form ligatures.
    return re.sub(r"([-,'])(?=\1)", r"\1{}", "".join(map(_escape_character, text)))


def _escape_character(character: str) -> str:
    if unicodedata.name(character, "").startswith("CYRILLIC"):
        return character  # Their macros need a font encoding that few documents load.
    return _ESCAPE_OVERRIDES.get(character) or unicode_to_latex(character, unknown_char_warning=False)
