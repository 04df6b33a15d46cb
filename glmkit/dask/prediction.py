"""Lazy predictions for a Dask collection."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from glmkit._extras import require
from glmkit._typing import Floats
from glmkit.dask.sources import (
    DaskCollection,
    get_column_names,
    is_dask_table,
    merge_column_chunks,
    select_columns,
    zip_partitions,
)
from glmkit.effects.prediction import PredictionOptions, build_empty_predictions, predict_table
from glmkit.effects.prediction_rows import read_prediction_rows, resolve_offset
from glmkit.errors import GlmkitError
from glmkit.formula.expression import list_variables
from glmkit.model.model import Model
from glmkit.observations.metadata import ModelMetadata
from glmkit.tables import open_table

type Predictions = pd.Series[float] | pd.DataFrame
type Predictor = Callable[[object, Any], Predictions]  # of some rows and their offset


def get_prediction_columns(metadata: ModelMetadata) -> list[str]:
    """Return the columns that prediction reads, other than that of the ``offset`` option."""
    if metadata.spec is None:
        return list(metadata.reported_names)
    offsets = [name for expression in metadata.spec.offsets.values() for name in list_variables(expression)]
    return list(dict.fromkeys([*metadata.spec.variables, *offsets]))


def predict_lazily(
    model: Model, data: DaskCollection, offset: Any, request: PredictionOptions, unseen: str = "raise"
) -> DaskCollection:
    """Return a Dask Series or DataFrame for a Dask table, and a Dask array for a Dask array."""
    metadata, offset = model.metadata, resolve_offset(model, offset)
    options = {} if offset is False else {"offset": offset}
    predict, empty = partial(_predict_rows, model, request, unseen), build_empty_predictions(model, request)
    if metadata.spec is None and not is_dask_table(data):
        return _predict_array(
            predict, merge_column_chunks(data), options, empty, len(metadata.reported_names)
        )
    data = data.to_frame() if is_dask_table(data) and data.ndim == 1 else data
    is_named = metadata.spec or metadata.named_columns
    names = get_prediction_columns(metadata) if is_named else list(get_column_names(data))
    table, option_columns = select_columns(data, names, options)
    task = _UniqueTask(partial(_predict_frame, predict, names, option_columns.get("offset"), empty))
    return table.map_partitions(task, meta=empty.set_axis(table._meta.index), enforce_metadata=False)


class _UniqueTask:
    """A callable with a random token, so that Dask neither hashes its model nor deduplicates it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function, self.token = function, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *args: object) -> object:
        return self.function(*args)


def _predict_rows(
    model: Model, request: PredictionOptions, unseen: str, data: object, offset: Any
) -> Predictions:
    return predict_table(model, read_prediction_rows(model, data, offset, unseen), request)


def _predict_frame(
    predict: Predictor, names: list[str], offset_column: str | None, empty: Predictions, frame: pd.DataFrame
) -> Predictions:
    if not len(frame):
        return empty.set_axis(frame.index)
    offset = None if offset_column is None else open_table(frame).read([offset_column])[offset_column]
    return predict(frame.loc[:, [str(name) in names for name in frame.columns]], offset)


def _predict_array(
    predict: Predictor,
    X: DaskCollection,
    options: Mapping[str, object],
    empty: Predictions,
    column_count: int,
) -> DaskCollection:
    dask, da = require("dask", "dask"), require("dask.array", "dask")
    if X.shape[1] != column_count and not np.isnan(X.shape[1]):
        raise GlmkitError(
            f"X has {X.shape[1]} columns, but the model was fitted to {column_count}. They must match."
        )

    def predict_block(source: tuple[Floats, dict[str, object]]) -> Floats:
        block, values = source
        return np.asarray(predict(block, values.get("offset")) if block.shape[0] else empty, np.float64)

    task = dask.delayed(_UniqueTask(predict_block), name="glmkit-predict")
    blocks = zip(zip_partitions(X, options), X.chunks[0])
    return da.concatenate(
        [da.from_delayed(task(source), (row_count, *empty.shape[1:]), float) for source, row_count in blocks]
    )
