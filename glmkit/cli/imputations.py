"""Pooling of a long file that holds several imputed tables."""

from collections.abc import Callable

import pandas as pd

from glmkit.errors import GlmkitError, warn
from glmkit.pooling import pool
from glmkit.results import Fit


def pool_long_table(data: object, column: str, fit_table: Callable[[object], Fit]) -> Fit:
    """Fit the rows of each value of ``column``, and pool the fits."""
    if not isinstance(data, pd.DataFrame):
        raise GlmkitError("--imputation needs one file that is read into memory, not Dask partitions.")
    if count := int(data[column].isna().sum()):
        raise GlmkitError(
            f"--imputation {column} is missing in {count:,} rows. Number every row's imputation."
        )
    tables = {
        str(label).removesuffix(".0"): rows.drop(columns=column)
        for label, rows in data.groupby(column, observed=True, sort=False)
    }
    # mice, Stata and SPSS can export the original, incomplete table as imputation 0.
    missing_counts = {label: int(table.isna().sum().sum()) for label, table in tables.items()}
    if "0" in tables and missing_counts.pop("0") > max(missing_counts.values(), default=0):
        warn(f"{column} = 0 has missing values. It is taken as the original table, and is not pooled.")
        del tables["0"]
    if len(tables) < 2:
        raise GlmkitError(f"--imputation {column} must distinguish two or more imputed tables.")
    return pool(map(fit_table, tables.values()))
