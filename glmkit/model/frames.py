"""Construction of result DataFrames."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.model.model import Model


def stack_outcome_frames(
    model: Model,
    labels: Iterable[tuple[str, Sequence[Hashable]]],
    columns: Iterable[tuple[str, Floats]],
    contrasts: list[str] | None = None,
) -> pd.DataFrame:
    """Tabulate ``columns`` of shape (rows, outcomes), with one block of rows for each class."""
    names, keys = map(list, zip(*((name, list(values)) for name, values in labels)))
    classes = (model.metadata.levels or ()) if model.metadata.predicts_classes else ()
    if classes:
        names = ["class", *names]
        keys = [[label for label in classes for _ in keys[0]], *(key * len(classes) for key in keys)]
    if len(keys) == 1:
        index = pd.Index(keys[0], name=names[0], tupleize_cols=False)
        index = index.astype(object) if isinstance(keys[0][0], str) else index
    else:  # Levels in order of appearance keep the codes sorted, which partial indexing requires.
        factorized = [pd.factorize(pd.Index(key, tupleize_cols=False)) for key in keys]
        index = pd.MultiIndex([pair[1] for pair in factorized], [pair[0] for pair in factorized], names=names)
    text_columns = [] if contrasts is None else [("contrast", contrasts * max(len(classes), 1))]
    return as_frame(index, [*text_columns, *((name, values.T.ravel()) for name, values in columns)])


def as_frame(index: pd.Index, columns: Iterable[tuple[str, object]]) -> pd.DataFrame:
    """Build a DataFrame from arrays, lists of labels or scalars. Column names may repeat."""
    names, values = zip(*columns)
    series = {i: _build_series(column, len(index)) for i, column in enumerate(values)}
    return pd.DataFrame(series).set_axis(index, axis=0).set_axis(as_index(names), axis=1)


def _build_series(values: object, row_count: int) -> pd.Series:
    if not isinstance(values, np.ndarray):
        labels, values = values, np.empty(row_count, object)
        values[:] = labels
    return pd.Series(values, dtype=values.dtype)  # an explicit dtype keeps None and integer labels


def as_index(labels: Iterable[str], name: str | None = None) -> pd.Index:
    """Build an index of text labels."""
    return pd.Index(list(labels), dtype=object, name=name)
