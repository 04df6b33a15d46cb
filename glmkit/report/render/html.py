"""Tables for a notebook or a web page."""

from collections.abc import Iterable
from html import escape

from glmkit.report.render.layout import Layout, Row, sanitize_text

# Colors are inherited, to support dark themes. Backgrounds and alignment are set
# because notebooks would otherwise stripe the rows and right-align every cell.
_STYLE = """<style>
.glmkit-table { overflow-x: auto; margin: 1em 0; }
.glmkit-table table { border-collapse: collapse; border: 0; table-layout: auto; width: auto; margin: 0;
  color: inherit; font: 14px/1.35 system-ui, "Segoe UI", Roboto, Helvetica, Arial, sans-serif;
  font-variant-numeric: tabular-nums; }
.glmkit-table table caption { caption-side: top; text-align: left; font-weight: 600; font-size: 1.07em;
  color: inherit; padding: 0 .7em .55em; }
.glmkit-table table :is(thead, tbody, tfoot) tr { background: none; }
.glmkit-table table :is(th, td) { padding: .28em .75em; border: 0; font-weight: 400; white-space: nowrap;
  vertical-align: baseline; }
.glmkit-table table thead { border-top: 2px solid; border-bottom: 1px solid; }
.glmkit-table table thead th { font-weight: 600; padding-block: .4em; }
.glmkit-table table .span { padding-bottom: 0; }
.glmkit-table table .span div { border-bottom: 1px solid; padding-bottom: .35em; }
.glmkit-table table tbody { border-bottom: 2px solid; }
.glmkit-table table tbody th { white-space: normal; min-width: 10em; max-width: 26em; }
.glmkit-table table .group > * { padding-top: .5em; }
.glmkit-table table .group:not(:first-child) { border-top: 1px solid #8883; }
.glmkit-table table .group th { font-weight: 600; }
.glmkit-table table .indented th { padding-left: 2em; }
.glmkit-table table .section th { font-weight: 600; font-style: italic; background: #8882;
  padding-block: .4em; }
.glmkit-table table tfoot td { font-size: .86em; white-space: normal; padding: .6em .87em 0; }
.glmkit-table table tfoot div { width: 0; min-width: 100%; margin-bottom: .25em; }
.glmkit-table table .left { text-align: left; }
.glmkit-table table .center { text-align: center; }
.glmkit-table table .right { text-align: right; }
</style>"""


def escape_html(text: str) -> str:
    """Escape markup and control characters in text that is not part of a `Layout`."""
    return escape(sanitize_text(text))


def render(table: Layout) -> str:
    # The last two classes prevent a notebook's MathJax from typesetting $x$.
    lines = ['<div class="glmkit-table tex2jax_ignore mathjax_ignore">', _STYLE, "<table>"]
    if table.title:
        lines.append(f"<caption>{escape(table.title)}</caption>")
    lines += ["<thead>", *_render_header(table), "</thead>", "<tbody>"]
    lines += [*(_render_row(row, table) for row in table.rows), "</tbody>"]
    if table.footnotes:
        notes = "".join(f"<div>{escape(note)}</div>" for note in table.footnotes)
        lines.append(f'<tfoot><tr><td class="left" colspan="{len(table.header)}">{notes}</td></tr></tfoot>')
    return "\n".join([*lines, "</table>", "</div>"])


def render_page(table: Layout) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(table.title or 'Table')}</title>\n</head>\n"
        f'<body style="margin: 2em">\n{render(table)}\n</body>\n</html>\n'
    )


def _render_header(table: Layout) -> Iterable[str]:
    if table.spans:
        yield _render_row_element(
            f'<th class="span center" scope="colgroup" colspan="{span.size}">'
            f"<div>{escape(span.label)}</div></th>"
            if span.label
            else f'<td colspan="{span.size}"></td>'
            for span in table.header_spans
        )
    yield _render_row_element(
        f'<th class="{a}" scope="col">{escape(text)}</th>' for text, a in zip(table.header, table.align)
    )


def _render_row(row: Row, table: Layout) -> str:
    first, *others = map(escape, row.cells)
    if row.style == "section":
        return _render_row_element([f'<th class="left" colspan="{len(row.cells)}">{first}</th>'], row.style)
    cells = [f'<td class="{align}">{text}</td>' for text, align in zip(others, table.align[1:])]
    return _render_row_element([f'<th class="{table.align[0]}" scope="row">{first}</th>', *cells], row.style)


def _render_row_element(cells: Iterable[str], style: str = "plain") -> str:
    return f'<tr class="{style}">{"".join(cells)}</tr>'
