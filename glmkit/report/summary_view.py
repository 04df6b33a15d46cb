"""The summary's renderers: plain text for a terminal, and HTML for a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from glmkit.report.render import Table
from glmkit.report.render.html import escape_html
from glmkit.report.render.layout import sanitize_text
from glmkit.report.render.measure import compute_column_widths, measure_width, pad_text

_WIDTH, _GAP = 100, "  "

type Fields = Sequence[tuple[str, str]]  # (name, value) pairs


@dataclass(frozen=True, repr=False)
class Summary:
    """The summary of a fit. It prints as text, and displays as HTML in a notebook."""

    title: str
    header_fields: Fields
    table: Table
    footer_fields: Fields
    notes: Sequence[str]

    def __repr__(self) -> str:
        notes = (_wrap_text(note) for note in self.notes)
        parts = (
            _wrap_text(self.title),
            _render_text_fields(self.header_fields),
            _render_text_table(self.table),
            _render_text_fields(self.footer_fields),
        )
        return "\n\n".join([*parts, *notes])

    def to_html(self) -> str:
        """The summary as a fragment of HTML."""
        notes = "".join(f'<p class="note">{escape_html(note)}</p>' for note in self.notes)
        return (
            f'<div class="glmkit-summary tex2jax_ignore mathjax_ignore">{_STYLE}'
            f"<p><strong>{escape_html(self.title)}</strong></p>{_render_html_fields(self.header_fields)}"
            f"{self.table.to_html()}{_render_html_fields(self.footer_fields)}{notes}</div>"
        )

    _repr_html_ = to_html


def is_too_wide(table: Table) -> bool:
    return sum(compute_column_widths(table, 0)) + len(_GAP) * (len(table.header) - 1) > _WIDTH


_STYLE = """<style>
.glmkit-summary dl { display: grid; grid-template-columns: 6.5em 1fr; gap: .15em .8em; margin: .8em 0; }
.glmkit-summary dl :is(dt, dd) { margin: 0; padding: 0; width: auto; float: none; overflow-wrap: anywhere; }
.glmkit-summary dl dt { font-weight: 400; opacity: .7; }
.glmkit-summary .note { max-width: 50em; padding-left: .8em; border-left: 3px solid #d08c1a; }
</style>"""


def _render_html_fields(fields: Fields) -> str:
    return f"<dl>{''.join(f'<dt>{key}</dt><dd>{escape_html(text)}</dd>' for key, text in fields)}</dl>"


def _render_text_fields(fields: Fields) -> str:
    return "\n".join(_wrap_text(text, f"{key}:".ljust(12)) for key, text in fields)


def _wrap_text(text: str, label: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, label, " " * len(label), break_on_hyphens=False, max_lines=12)
    return wrapper.fill(sanitize_text(text))


def _render_text_table(table: Table) -> str:
    widths = compute_column_widths(table, len(_GAP))

    def format_line(cells: Sequence[str]) -> str:
        return _GAP.join(map(pad_text, cells, widths, table.align)).rstrip()

    lines = [format_line(table.header)]
    for i, row in enumerate(table.rows):
        heading = row.cells[0]
        lines += (
            [*[""] * (i > 0), heading, "-" * measure_width(heading)]
            if row.style == "section"
            else [format_line(row.cells)]
        )
    return "\n".join(lines)
