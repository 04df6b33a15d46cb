"""The registry of per-row options, and their conversion to columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError


class RowOption(NamedTuple):
    """How a per-row option is read. All per-row options share one mask for missing values."""

    is_categorical: bool = False  # the values identify groups, and are converted to integer codes
    max_columns: int = 1
    chunk_field: str | None = None  # the `Chunk` field that receives the values, as (rows,) or (k, rows)


ROW_OPTIONS = {
    "subset": RowOption(),
    "weights": RowOption(),
    "freq_weights": RowOption(),
    "offset": RowOption(),
    "cluster": RowOption(is_categorical=True, max_columns=2, chunk_field="clusters"),
    "time": RowOption(chunk_field="times"),
    "survey_strata": RowOption(is_categorical=True, chunk_field="survey_strata"),
    "psu": RowOption(is_categorical=True, chunk_field="clusters"),
    "fpc": RowOption(),
    "replicates": RowOption(max_columns=10_000, chunk_field="replicate_weights"),
}


def get_option_name(key: str) -> str:
    """Return the option of a key from `flatten_row_options`: ``"cluster"`` for ``"cluster[1]"``."""
    return key.partition("[")[0]


def is_categorical_option(key: str) -> bool:
    option = ROW_OPTIONS.get(get_option_name(key))
    return option is not None and option.is_categorical


def flatten_row_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return one entry per column. ``cluster=[a, b]`` becomes ``"cluster[0]"`` and ``"cluster[1]"``."""
    flattened = {}
    for name, value in options.items():
        max_columns = ROW_OPTIONS[name].max_columns
        columns = _split_columns(value, max_columns) if max_columns > 1 else [value]
        if len(columns) > max_columns:
            raise GlmkitError(f"{name} has {len(columns)} columns. Pass at most {max_columns}.")
        for index, column in enumerate(columns):
            flattened[name if len(columns) == 1 else f"{name}[{index}]"] = column
    return flattened


def _split_columns(value: object, max_columns: int) -> Sequence[object]:
    if isinstance(value, pd.DataFrame) and value.shape[1]:
        return [column for _, column in value.items()]
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1]:
        return list(value.T)
    if isinstance(value, pd.Index) and len(value) <= max_columns:  # column names, as in `data.columns[2:]`
        value = value.tolist()
    if not isinstance(value, list | tuple) or not value:
        return [value]
    # A longer list of strings holds one label per row, not column names.
    is_short = len(value) <= max_columns
    is_column_list = all(is_short if isinstance(item, str) else _is_array_like(item) for item in value)
    return value if is_column_list else [value]


def _is_array_like(item: object) -> bool:
    return pd.api.types.is_list_like(item) and not isinstance(item, tuple)
