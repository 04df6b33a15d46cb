"""The public functions that read a file into a DataFrame."""

from collections.abc import Callable, Collection, Iterable
from typing import Unpack

import pandas as pd

from glmkit.files.atomic import StrPath
from glmkit.files.csv_output import CellEscaper, format_lines
from glmkit.files.delimited import DelimitedReader
from glmkit.files.formats import open_reader
from glmkit.files.header import list_other_columns
from glmkit.files.options import ReadKeywords, ReadOptions


def read_table(
    source: StrPath,
    columns: Collection[str] | None = None,
    *,
    also: Callable[[str], bool] | None = None,
    **options: Unpack[ReadKeywords],
) -> pd.DataFrame:
    """Read a table from a CSV, TSV, Excel, Parquet, Feather, Stata, SPSS or SAS file.

    Parameters
    ----------
    source : str or path
        The file, whose suffix gives its format, or ``"-"`` for delimited text on standard input.
        The file may be compressed (``.gz``, ``.bz2``, ``.xz``, ``.zip``).
    columns : collection of str, optional
        Read and check only these columns. By default, all that have a name.
    also : callable, optional
        Called with each other column name in the file; returns whether to read that column too.
    **options
        The keywords that resolve ambiguities, each described under "Reading files": ``sep``, ``decimal``,
        ``encoding``, ``sheet``, ``header_line``, ``first_line``, ``last_line``, ``letter_case``,
        ``summary_rows``, ``quotes``, and the lists ``na``, ``not_na``, ``as_text`` and ``as_codes``.

    Returns
    -------
    pandas.DataFrame
        One row for each row of the file that is not empty. Columns hold numbers, booleans, dates or
        labels; labels are categorical, in sorted order unless the file stores another. ``attrs`` holds the
        ``variable_labels``, ``value_codes`` and ``value_labels`` of a Stata, SPSS or SAS file.

    Raises
    ------
    GlmkitError
        If the file is ambiguous or has a typo. The message names the line, the value, and the
        command-line option that settles it: ``--as-text`` is ``as_text`` here, and so on.
    """
    with open_reader(source, columns or (), ReadOptions(**options)) as reader:
        if also and columns is not None:
            columns = [*columns, *filter(also, list_other_columns(reader.names, columns))]
        return reader.read_values(columns).reset_index(drop=True)


def read_rows(
    source: StrPath, columns: Collection[str], **options: Unpack[ReadKeywords]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read a whole table as text, to be written out again, and some of its columns as values.

    Parameters
    ----------
    source : str or path
        As for `read_table`.
    columns : collection of str
        The columns that a model needs.
    **options
        The keywords of `read_table`. Give the columns whose levels in the model are strings as
        ``as_text``, so that they stay labels even where this file holds only ones like "1".

    Returns
    -------
    text : pandas.DataFrame
        Every column, with each cell as the file has it: 007 stays "007" and NA stays "NA".
    values : pandas.DataFrame
        ``columns`` as `read_table` gives them, for the same rows. Rows of empty cells are kept in both.
    """
    with open_reader(source, columns, ReadOptions(**options)) as reader:
        values = reader.read_values(columns, keeps_all_rows=True)
        text = reader.read_text().loc[values.index]
    return text.reset_index(drop=True), values.reset_index(drop=True)


def read_lines(
    source: StrPath,
    columns: Collection[str],
    output_separator: str,
    escape_cell: CellEscaper | None,
    optional_columns: Collection[str] = (),
    **options: Unpack[ReadKeywords],
) -> tuple[list[str], Iterable[bytes], pd.DataFrame]:
    """Return the column names, the rows as CSV lines, and the values of `columns`, as `read_rows` reads them.

    `escape_cell` is applied to every cell and name of a binary file, where text such as "=A1" is no formula.
    `optional_columns` are also read if the file has them.
    """
    with open_reader(source, columns, ReadOptions(**options)) as reader:
        present = [name for name in optional_columns if name in reader.names and name not in columns]
        values = reader.read_values([*columns, *present], keeps_all_rows=True)
        rows, values = values.index.to_numpy(), values.reset_index(drop=True)
        if isinstance(reader, DelimitedReader) and not reader.worksheet:
            if (lines := reader.get_verbatim_lines(output_separator, rows)) is not None:
                return reader.names, lines, values
            escape_cell = None
        text = reader.read_text(escape_cell).loc[rows]
    names = list(map(escape_cell or str, text.columns))
    return names, format_lines(zip(*text.to_numpy(object).T), output_separator), values
