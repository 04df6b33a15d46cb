"""The format-independent content of a table: cells, row styles and column spans."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from glmkit.errors import GlmkitError, escape_control_characters

Align = Literal["left", "center", "right"]
Style = Literal["plain", "group", "indented", "section"]

_INVALID_XML_CHARACTERS = re.compile(r"[\ud800-\udfff\ufffe\uffff]")
_LINE_BREAKS = re.compile(r"\r\n|[\t\n\r\u2028\u2029]")


@dataclass(frozen=True)
class Row:
    """One row of a table's body.

    Parameters
    ----------
    cells : sequence of str
        From left to right. Omitted trailing cells are empty.
    style : {"plain", "group", "indented", "section"}
        A ``"group"`` row names a variable, in bold, and ``"indented"`` rows are its levels.
        A ``"section"`` row has one cell, which heads a block of rows across the whole table.
    """

    cells: Sequence[str]
    style: Style = "plain"

    def __post_init__(self) -> None:
        if self.style not in get_args(Style):
            raise GlmkitError(f"A row's style is one of {get_args(Style)}, not {self.style!r}.")
        _set_frozen_fields(self, cells=_sanitize_texts(self.cells))
        if self.style == "section" and any(self.cells[1:]):
            raise GlmkitError("A section heading has one cell. Use the style 'group' for a row with more.")


@dataclass(frozen=True)
class Span:
    """A heading over the columns ``start`` to ``stop - 1``, counted from 0."""

    label: str
    start: int
    stop: int

    def __post_init__(self) -> None:
        _set_frozen_fields(self, label=sanitize_text(self.label))

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Layout:
    """The content of a `Table`, which is the renderers' only input.

    After initialization, every row has a cell for each column, and every string is one printable line.
    """

    header: Sequence[str]
    rows: Sequence[Row]
    title: str = ""
    spans: Sequence[Span] = ()
    align: Sequence[Align] = ()
    footnotes: Sequence[str] = ()

    def __post_init__(self) -> None:
        column_count = len(self.header)
        align: Sequence[str] = tuple(self.align) or ("left",) + ("center",) * (column_count - 1)
        if len(align) != column_count or not set(align) <= set(get_args(Align)):
            raise GlmkitError(f"align takes one of {get_args(Align)} for each of the {column_count} columns.")
        if any(len(row.cells) > column_count for row in self.rows):
            raise GlmkitError(
                f"A row has more cells than the header's {column_count}. Give every column a heading."
            )
        spans = tuple(sorted(self.spans, key=lambda span: span.start))
        boundaries = [0, *(boundary for span in spans for boundary in (span.start, span.stop)), column_count]
        if boundaries != sorted(boundaries) or any(span.size == 0 for span in spans):
            raise GlmkitError(
                f"Spans must lie within the {column_count} columns, and be neither empty nor overlapping."
            )
        _set_frozen_fields(
            self,
            header=_sanitize_texts(self.header),
            rows=tuple(
                Row([*row.cells, *[""] * (column_count - len(row.cells))], row.style) for row in self.rows
            ),
            title=sanitize_text(self.title or ""),
            spans=spans,
            align=align,
            footnotes=_sanitize_texts(self.footnotes),
        )

    @property
    def header_spans(self) -> list[Span]:
        """The spans, with an empty span over each column that none covers."""
        covered = {index for span in self.spans for index in range(span.start, span.stop)}
        empty_spans = [
            Span("", index, index + 1) for index in range(len(self.header)) if index not in covered
        ]
        return sorted([*self.spans, *empty_spans], key=lambda span: span.start)

    def is_heading_of_next_row(self, index: int) -> bool:
        """Whether row ``index`` is a heading of the row below it, which forbids a page break between them."""
        styles = [row.style for row in self.rows[index : index + 2]]
        return styles[0] == "section" or styles == ["group", "indented"]

    @property
    def flat_header(self) -> list[str]:
        """The headings, each prefixed with its span's label, for formats with one header row."""
        span_labels = [span.label for span in self.header_spans for _ in range(span.size)]
        return [": ".join(filter(None, pair)) for pair in zip(span_labels, self.header)]


def sanitize_text(text: object) -> str:
    """Return `text` as one line: tabs and line breaks become spaces, and control characters are escaped."""
    single_line = _LINE_BREAKS.sub(" ", unicodedata.normalize("NFC", str(text)))
    return _INVALID_XML_CHARACTERS.sub(
        lambda match: ascii(match[0])[1:-1], escape_control_characters(single_line)
    )


def _sanitize_texts(texts: Sequence[str]) -> tuple[str, ...]:
    return (sanitize_text(texts),) if isinstance(texts, str) else tuple(map(sanitize_text, texts))


def _set_frozen_fields(instance: object, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
