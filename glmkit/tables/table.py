"""Read columns by name from any supported table, into private copies."""

import difflib
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals as nw

from glmkit.errors import GlmkitError
from glmkit.tables.columns import Column, Labels, RowSelection, get_row_count, select_code_dtype, take
from glmkit.tables.convert import as_column
from glmkit.tables.metadata import ColumnMetadata, read_metadata


@dataclass(frozen=True, eq=False)
class Table:
    """Converted columns. They are never modified, so derived tables share them."""

    columns: dict[str, Column]
    index: pd.Index[Any]
    metadata: Mapping[str, ColumnMetadata] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        if name not in self.columns:
            raise build_missing_column_error(name, self.columns)
        return self.columns[name]

    def take(self, rows: RowSelection) -> Table:
        """Return the rows selected by position, mask or slice. None selects all rows."""
        if rows is None:
            return self
        columns = {name: take(column, rows) for name, column in self.columns.items()}
        return Table(columns, self.index[rows], self.metadata)

    def assign(self, changes: Mapping[str, object] | None = None, /, **named: object) -> Table:
        """Return a table with columns replaced or added. A scalar is broadcast to all rows."""
        columns = dict(self.columns)
        for name, values in {**(changes or {}), **named}.items():
            column = self._fill_column(name, values) if np.isscalar(values) else as_column(values, name)
            if get_row_count(column) != len(self):
                raise GlmkitError(
                    f"{name!r} has {get_row_count(column)} values, but there are {len(self)} rows."
                )
            columns[name] = column
        return Table(columns, self.index, self.metadata)

    def _fill_column(self, name: str, value: object) -> Column:
        previous = self.columns.get(name)
        if isinstance(previous, Labels) and value in previous.levels:
            codes = np.full(len(self), previous.levels.index(value), select_code_dtype(len(previous.levels)))
            return Labels(codes, previous.levels)
        return _repeat_value(value, name, len(self))

    def to_pandas(self) -> pd.DataFrame:
        """Return a copy as a DataFrame, with labels as Categoricals."""
        columns = {
            name: pd.Categorical.from_codes(column.codes, _build_categories(column))
            if isinstance(column, Labels)
            else column
            for name, column in self.columns.items()
        }
        return pd.DataFrame(columns, index=self.index, copy=True)


@dataclass(frozen=True, eq=False)
class Source:
    """The caller's table, from which only the requested columns are read."""

    names: tuple[str, ...]
    row_count: int
    index: pd.Index[Any] | None  # None where the table has no row labels
    values: Callable[[int], object]  # by position
    attrs: Mapping[Hashable, object] = field(default_factory=dict)  # of a pandas DataFrame
    table: Table | None = None  # the source itself, if its columns are already converted

    def read(
        self,
        names: Iterable[str],
        *,
        labels: Container[str] = (),
        keep_blank: Container[str] = (),
        borrowed: Container[str] = (),
    ) -> Table:
        """Copy the named columns. Those in `labels` only identify groups, as for `as_column`.

        Blank strings are missing, except in the columns of `keep_blank`. The `borrowed` columns can be
        views of the caller's memory, so they must not outlive the call that reads them.
        """
        positions = {name: position for position, name in enumerate(self.names)}
        columns, metadata = {}, {}
        for name in names:
            if name not in positions:
                raise build_missing_column_error(name, self.names)
            if len(positions) < len(self.names) and self.names.count(name) > 1:
                raise GlmkitError(f"The data has several columns called {name!r}. Rename or drop the others.")
            values = self.values(positions[name])
            if self.table is None:
                columns[name] = as_column(
                    values,
                    name,
                    labels=name in labels,
                    keep_blank=name in keep_blank,
                    copy=name not in borrowed,
                )
                metadata[name] = read_metadata(values, name, self.attrs)
            else:
                columns[name] = self.table[name]
                metadata[name] = self.table.metadata.get(name, ColumnMetadata())
        return Table(columns, pd.RangeIndex(self.row_count) if self.index is None else self.index, metadata)


def open_table(data: object) -> Source:
    """Wrap a pandas, Polars or Arrow table, a dict of columns or a `Table`, without reading any column."""
    if isinstance(data, pd.DataFrame):
        frame = pd.DataFrame(data)  # a view without attrs, which pandas would deep-copy for every column
        names = tuple(map(str, data.columns.tolist()))
        frame.columns = pd.RangeIndex(len(names))  # `iloc` takes three times as long as a lookup by label
        return Source(names, len(data), data.index, frame.__getitem__, data.attrs)
    if isinstance(data, Source):
        return data
    if isinstance(data, Table):
        columns = list(data.columns.values())
        return Source(tuple(data.columns), len(data), data.index, columns.__getitem__, table=data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    return _open_mapping(data) if isinstance(data, Mapping) else _open_narwhals(data)


def _open_mapping(data: Mapping[Any, Any]) -> Source:
    names, columns = tuple(map(str, data)), list(data.values())
    sizes = {
        name: get_row_count(values) if isinstance(values, Labels) else len(values)
        for name, values in zip(names, columns)
        if hasattr(values, "__len__") and not np.isscalar(values) and getattr(values, "shape", None) != ()
    }
    first, row_count = next(iter(sizes.items()), ("", 1))
    for name, size in sizes.items():
        if size != row_count:
            raise GlmkitError(
                f"Columns differ in length: {first!r} has {row_count} values and {name!r} {size}."
            )
    indexes = [values.index for values in columns if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise GlmkitError(
            "The Series in the data have different indexes. Align them with pd.DataFrame(data)."
        )

    def get_values(position: int) -> object:
        return (
            columns[position]
            if names[position] in sizes
            else _repeat_value(columns[position], names[position], row_count)
        )

    return Source(names, row_count, indexes[0] if indexes else None, get_values)


def _open_narwhals(data: Any) -> Source:
    try:
        frame = nw.from_native(data, eager_only=True)
    except TypeError, ValueError:
        remedy = " Call .collect() on it first." if hasattr(data, "collect") else ""
        raise GlmkitError(
            "data must be a pandas, Polars or Arrow table with distinct column names, or a dict of "
            f"columns, not {type(data).__name__}.{remedy}"
        ) from None
    names = tuple(frame.columns)
    return Source(names, len(frame), None, lambda position: frame.get_column(names[position]).to_native())


def _build_categories(column: Labels) -> pd.Index[Any]:
    return pd.Index(column.levels)


def _repeat_value(value: object, name: str, row_count: int) -> Column:
    return take(as_column([value], name), np.zeros(row_count, dtype=np.intp))


def format_suggestion(name: str, candidates: Iterable[str], min_similarity: float = 0.6) -> str:
    """Return a sentence that suggests the candidate closest to `name`, or an empty string."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=min_similarity)
    return f" Did you mean {by_lowercase[matches[0]]!r}?" if matches else ""


def build_missing_column_error(name: str, names: Iterable[str]) -> GlmkitError:
    """Return the error for a column `name` that is not among `names`."""
    names = list(names)
    name_list = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    hint = format_suggestion(name, names) or f" Its columns are: {name_list or 'none'}."
    return GlmkitError(f"The data has no column {name!r}.{hint}")
