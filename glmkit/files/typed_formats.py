"""The base reader for formats that store column types, and the readers for Parquet and Feather."""

import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from glmkit._extras import require
from glmkit.errors import GlmkitError
from glmkit.files.cells import Cells, convert_typed_column, format_code, normalize_numbers
from glmkit.files.csv_output import CellEscaper
from glmkit.files.header import locate_columns
from glmkit.files.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

type ValueLabels = Mapping[float | str, str]


class TypedReader(ABC):
    """A table whose columns keep their stored types. `content` is a path, or the decompressed bytes."""

    names: list[str]
    unsupported_options: tuple[str, ...] = ("sheet", "header_line", "first_line", "last_line")

    def __init__(self, content: Path | bytes, source: str, options: ReadOptions) -> None:
        for name in self.unsupported_options:
            if getattr(options, name) is not None:
                raise GlmkitError(
                    f"--{name.replace('_', '-')} does not apply to {source}, whose format has no sheets or "
                    "lines. Remove the option. To select rows, use --subset."
                )
        self.content, self.source, self.options = content, source, options
        self.first_row = 0
        self.variable_labels: Mapping[str, str | None] = {}
        self.value_labels: Mapping[str, ValueLabels] = {}

    def read_values(self, columns: Collection[str] | None, keeps_all_rows: bool = True) -> pd.DataFrame:
        """Return `columns` for all rows, with their labels in `attrs`."""
        indices = locate_columns(self.names, columns, self.source)
        stored_names = {name: self.names[index] for name, index in indices.items()}
        frame = self._read_columns(list(dict.fromkeys(stored_names.values())) or self.names[:1])
        values: dict[str, pd.Series] = {}
        attributes: dict[str, dict[str, object]] = {
            "variable_labels": {},
            "value_codes": {},
            "value_labels": {},
        }
        for name, stored_name in stored_names.items():
            column = frame[stored_name]
            if variable_label := self.variable_labels.get(stored_name):
                attributes["variable_labels"][name] = variable_label
            if labels := self.value_labels.get(stored_name):
                is_numeric = pd.api.types.infer_dtype(column) != "string"
                column, labels = _apply_value_labels(column, name, labels, self.options)
                if not isinstance(column.dtype, pd.CategoricalDtype):
                    attributes["value_labels"][name] = labels
                elif is_numeric:
                    attributes["value_codes"][name] = {label: code for code, label in labels.items()}
            values[name] = convert_typed_column(Cells(name, column, self.describe_row), self.options)
        table = pd.DataFrame(values, frame.index, copy=False)
        table.attrs = {key: mapping for key, mapping in attributes.items() if mapping}
        return table

    def read_text(self, escape_cell: CellEscaper | None = None) -> pd.DataFrame:
        """Return every cell as text: its label in a fully labelled column, and empty if it is missing."""
        frame, columns = self._read_columns(self.names, keeps_integers=True), []
        for name, column in frame.items():
            if labels := self.value_labels.get(str(name)):
                labelled = column.astype(object).map(labels)
                column = labelled if labelled.count() == column.count() else column
            if column.dtype == "float64" or column.dtype.kind in "iu":  # Numbers need no escaping.
                cells = list(map(str, column.tolist()))
            else:
                cells = column.astype(str).fillna("").tolist()
                cells = list(map(cache(escape_cell), cells)) if escape_cell else cells
            columns.append(pd.Series(cells, frame.index, object).mask(column.isna(), ""))
        return pd.concat(columns, axis="columns", keys=frame.columns)

    def describe_row(self, row: int) -> str:
        return f"row {self.first_row + row + 1} of {self.source}"

    def _open_content(self) -> Path | io.BytesIO:
        return self.content if isinstance(self.content, Path) else io.BytesIO(self.content)

    @abstractmethod
    def _read_columns(self, names: list[str], keeps_integers: bool = False) -> pd.DataFrame:
        """Read the columns `names`. With `keeps_integers`, integers with missing values stay integers."""


class _ArrowReader(TypedReader):
    @abstractmethod
    def read_arrow(self, names: list[str] | None = None) -> pa.Table:
        """Read the columns `names`, by default all."""

    def _read_columns(self, names: list[str], keeps_integers: bool = False) -> pd.DataFrame:
        table = self.read_arrow(names)
        # Without pandas' metadata, a column that was saved as the index is an ordinary column.
        frame = table.to_pandas(
            ignore_metadata=True,
            integer_object_nulls=keeps_integers,
            date_as_object=keeps_integers,
            split_blocks=True,
        )
        pandas_columns = (table.schema.pandas_metadata or {}).get("columns", [])
        declared = {
            column["field_name"] for column in pandas_columns if column["pandas_type"] == "categorical"
        }
        for name, column in () if keeps_integers else list(frame.items()):
            if not isinstance(column.dtype, pd.CategoricalDtype):
                if name in declared:  # Parquet restores only the dictionaries of strings.
                    is_integral = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()
                    frame[name] = (column.astype("Int64") if is_integral else column).astype("category")
            elif name not in declared and not column.cat.ordered:
                # An unordered dictionary is in order of first occurrence, which must not select the event.
                frame[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
        return frame


class ParquetReader(_ArrowReader):
    """A Parquet file, or the `row_groups` of one that start at `first_row`."""

    def __init__(
        self,
        content: Path | bytes,
        source: str,
        options: ReadOptions,
        row_groups: Sequence[int] | None = None,
        first_row: int = 0,
    ) -> None:
        super().__init__(content, source, options)
        self.file = require("pyarrow.parquet", "files").ParquetFile(self._open_content())
        self.names, self.row_groups, self.first_row = self.file.schema_arrow.names, row_groups, first_row

    def read_arrow(self, names: list[str] | None = None) -> pa.Table:
        if self.row_groups is None:
            return self.file.read(names)
        return self.file.read_row_groups(self.row_groups, names, use_threads=False)


class FeatherReader(_ArrowReader):
    def __init__(self, content: Path | bytes, source: str, options: ReadOptions) -> None:
        super().__init__(content, source, options)
        self.ipc = require("pyarrow.ipc", "files")
        self.names = self.ipc.open_file(self._open_content()).schema.names

    def read_arrow(self, names: list[str] | None = None) -> pa.Table:
        options = self.ipc.IpcReadOptions(included_fields=list(map(self.names.index, names or self.names)))
        try:
            table = self.ipc.open_file(self._open_content(), options=options).read_all()
        except MemoryError as error:
            raise ValueError("a buffer's stored size is corrupt, or exceeds the available memory") from error
        table.validate(full=True)  # Arrow trusts the stored offsets, so corrupt ones would crash the process.
        return table


def _apply_value_labels(
    column: pd.Series, name: str, labels: ValueLabels, options: ReadOptions
) -> tuple[pd.Series, ValueLabels]:
    """Return `column`, as a Categorical in code order if every value has a label, and the labels in use."""
    is_text = pd.api.types.infer_dtype(column) == "string"
    # Stata's extended missing values, .a to .z, have labels with string keys.
    labels = {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
    missing_codes = [code for code, label in labels.items() if {label, format_code(code)} & set(options.na)]
    column = column.mask(column.isin([*missing_codes, *options.na, ""]))
    column = column if is_text else normalize_numbers(column.astype(float), options)
    label_counts = Counter(labels.values())
    labels = {
        code: label
        if label_counts[label] == 1 and label.strip()
        else f"{label} ({format_code(code)})".strip()
        for code, label in labels.items()
        if code not in missing_codes
    }
    codes = sorted(column.dropna().unique().tolist())
    is_fully_labelled = set(codes) <= set(labels) and name not in options.numeric_columns
    has_known_label = not set(options.known_levels.get(name, ())).isdisjoint(labels.values())
    if not (is_fully_labelled or has_known_label):
        return column, labels
    labels = {code: labels.get(code, format_code(code)) for code in codes}
    categorical = pd.Categorical.from_codes(
        pd.Index(codes).get_indexer(pd.Index(column)), pd.Index(labels.values())
    )
    return pd.Series(categorical, column.index), labels
