"""Read an option that has one value per row, such as weights, offsets or clusters."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.tables.columns import Column, get_row_count
from glmkit.tables.convert import as_column
from glmkit.tables.row_options import get_option_name, is_categorical_option
from glmkit.tables.table import open_table


def read_row_option(
    value: object, name: str, table: object, index: pd.Index[Any] | None, row_count: int
) -> Column:
    """Read the per-row option `name` into a column.

    Parameters
    ----------
    value : str, pandas.Series or array-like
        A column's name, a Series (aligned by index) or values in row order.
    name : str
        The option's name. ``"cluster"`` takes labels of any kind.
    table : table or None
        Where to find a named column.
    index : pandas.Index or None
        The rows' labels. Without them a Series is taken in order.
    row_count : int
        The number of rows.

    Returns
    -------
    Column
        A copy of the values, in row order.
    """
    labels = is_categorical_option(name)
    if isinstance(value, str):
        if table is None:
            raise GlmkitError(f"{name}={value!r} names a column, but there is no table. Pass the values.")
        try:
            borrowed = [value] * (get_option_name(name) == "replicates")  # copied when they are stacked
            return open_table(table).read([value], labels=[value] * labels, borrowed=borrowed)[value]
        except GlmkitError as error:
            raise GlmkitError(f"{name}={value!r}: {error}") from None
    if np.isscalar(value):
        raise GlmkitError(f"{name} needs one value per row, not {value!r}. Pass a column name or an array.")
    value = unwrap_single_column(value)
    if isinstance(value, pd.Series) and index is not None and not value.index.equals(index):
        value = align_series(value, name, index)
    column = as_column(value, name, labels=labels)
    if get_row_count(column) != row_count:
        raise GlmkitError(f"{name} has {get_row_count(column)} values, but the data has {row_count} rows.")
    return column


def unwrap_single_column(value: object) -> Any:
    """Convert a one-column DataFrame to a Series, so that it is also aligned by its index."""
    return value.iloc[:, 0] if isinstance(value, pd.DataFrame) and value.shape[1] == 1 else value


def align_series(series: pd.Series[Any], name: str, index: pd.Index[Any]) -> pd.Series[Any]:
    """Reorder `series`, the option `name`, to match `index`. Raise if a row has no unique value."""
    remedy = "Give it the data's index, or pass .to_numpy() to take its values in order."
    if not series.index.is_unique:
        raise GlmkitError(f"{name} cannot be aligned with the data, as its index has duplicates. {remedy}")
    if series.index.nlevels > index.nlevels > 1:
        raise GlmkitError(
            f"{name} cannot be aligned with the data, as its index has {series.index.nlevels} levels and "
            f"the data's has {index.nlevels}. {remedy}"
        )
    positions = series.index.get_indexer(index)
    if (positions < 0).any():
        missing_label = index[positions < 0].tolist()[0]
        raise GlmkitError(f"{name} has no value for the row with index {missing_label!r}. {remedy}")
    return series.iloc[positions]
