"""The public table class: a layout with a method for each output format."""

from collections.abc import Callable, Iterable

from glmkit.errors import GlmkitError
from glmkit.files.atomic import StrPath, expand_path, write_atomically
from glmkit.report.render import html, latex, markdown, spreadsheet, text, word
from glmkit.report.render.layout import Layout


class Table(Layout):
    """An immutable table of text, ready for a terminal, a notebook or a paper.

    Text is shown as it is in every format, and never read as markup or as a formula. Tabs and line
    breaks become spaces, and other control characters are escaped.

    Parameters
    ----------
    header : sequence of str
        The columns' headings.
    rows : sequence of Row
        The body.
    title : str, optional
    spans : sequence of Span, optional
        Headings over groups of columns.
    align : sequence of {"left", "center", "right"}, optional
        One for each column. By default the first is on the left and the others are centred.
    footnotes : sequence of str, optional

    Examples
    --------
    >>> from glmkit.report.render import Row, Table
    >>> rows = [Row(["Smoking"], "group"), Row(["No", "—"], "indented"), Row(["Yes", "2.02"], "indented")]
    >>> print(Table(["Characteristic", "OR"], rows).to_csv(), end="")
    Characteristic,OR
    Smoking,
    No,—
    Yes,2.02
    """

    def to_text(self) -> str:
        """The table in aligned columns, for a terminal."""
        return text.render(self)

    def to_html(self, *, standalone: bool = False) -> str:
        """The table and its styles as a fragment of HTML or, with ``standalone``, a whole page."""
        return html.render_page(self) if standalone else html.render(self)

    def to_markdown(self) -> str:
        """A pipe table. It has one header row, so spanning headings go in front of the others."""
        return markdown.render(self)

    def to_latex(self, *, standalone: bool = False) -> str:
        """A booktabs table, whose first line lists its packages; with ``standalone``, a whole document."""
        return latex.render_document(self) if standalone else latex.render(self)

    def to_csv(self) -> str:
        """One header row and the body. A cell that a spreadsheet would calculate gets a leading ``'``."""
        return spreadsheet.render_csv(self)

    def to_docx(self, path: StrPath) -> None:
        """Write a Word document to ``path``. Needs the extra ``office``."""
        write_atomically(path, word.render(self))

    def to_excel(self, path: StrPath) -> None:
        """Write an Excel workbook to ``path``. Needs the extra ``office``."""
        write_atomically(path, spreadsheet.render_excel(self))

    def save(self, path: StrPath, *, never_over: Iterable[StrPath] = ()) -> None:
        """Write the table atomically, in the format that the suffix names.

        Parameters
        ----------
        path : str or path
            Ends in ``.txt``, ``.html``, ``.md``, ``.tex``, ``.csv``, ``.docx`` or ``.xlsx``.
        never_over : iterable of paths
            Input files, which must not be replaced.
        """
        suffix = expand_path(path).suffix.lower()
        if suffix not in _RENDERERS:
            raise GlmkitError(f"Cannot tell the format of {path}. End its name in {', '.join(_RENDERERS)}.")
        write_atomically(path, _RENDERERS[suffix](self), never_over=never_over)

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.to_html()


_RENDERERS: dict[str, Callable[[Layout], bytes]] = {
    ".txt": lambda table: f"{text.render(table)}\n".encode(),
    ".html": lambda table: html.render_page(table).encode(),
    ".md": lambda table: markdown.render(table).encode(),
    ".tex": lambda table: latex.render(table).encode(),
    # Without a byte-order mark, Excel garbles ∞ and accents.
    ".csv": lambda table: spreadsheet.render_csv(table).encode("utf-8-sig"),
    ".docx": word.render,
    ".xlsx": spreadsheet.render_excel,
}
