"""The model matrix and offsets of the rows to predict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit._typing import Bools, Floats
from glmkit.design.matrix import ModelMatrix, assemble_model_matrix
from glmkit.errors import GlmkitError
from glmkit.formula.rows import as_numbers
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.observations.arrays import InputMatrix, read_input_matrix
from glmkit.tables import open_table, read_row_option

type Offset = str | ArrayLike | None  # a column name, or one value for each row


class PredictionRows(NamedTuple):
    """Rows to predict. ``matrix`` and ``offset`` contain only the complete rows."""

    matrix: ModelMatrix
    offset: Floats | None
    complete: Bools | None
    labels: pd.Index[Any]
    validate: Callable[[], PredictionRows] | None = (
        None  # set if `matrix` has not been checked for missing values
    )


def resolve_offset(model: Model, offset: Offset) -> Offset:
    """Return the new rows' offset option, or False if the model has none."""
    metadata = model.metadata
    if offset is None and metadata.offset is True:
        raise GlmkitError("The model was fitted with offset=, so pass the new rows' offset= too (or zeros).")
    if offset is not None and not metadata.offset:
        raise GlmkitError("The model was not fitted with offset=, so leave it out here too.")
    return metadata.offset if offset is None else offset


def read_prediction_rows(
    model: Model, data: Any, offset: Offset = None, unseen: str = "raise"
) -> PredictionRows:
    metadata, offset = model.metadata, resolve_offset(model, offset)
    if metadata.spec is None:
        columns = read_input_matrix(
            data, metadata.reported_names if metadata.named_columns else None, is_retained=False
        )

        def build_rows(check: bool = True) -> PredictionRows:
            return _add_offset(_build_array_rows(model, columns, check), offset, None, columns.labels)

        # If every coefficient is nonzero, a non-finite value in X propagates to η, which saves a pass.
        can_defer_check = model.basis.is_identity and not model.recession and model.coef.all()
        return build_rows(check=False)._replace(validate=build_rows) if can_defer_check else build_rows()
    source = open_table(data)
    evaluated = metadata.spec.evaluate(source, unseen=unseen)
    matrix = assemble_model_matrix(
        evaluated.term_factors, evaluated.row_count, layout_rows=evaluated.row_count * 8
    )
    return _add_offset(
        PredictionRows(matrix, evaluated.offset, evaluated.complete, evaluated.index),
        offset,
        source,
        source.index,
    )


def read_training_rows(fit: BaseFit) -> PredictionRows:
    data = fit.observations
    if data.frame is not None:
        return read_prediction_rows(fit.model, data.frame.table, data.offset, unseen="missing")
    if data.columns is None:
        raise GlmkitError("This needs rows in memory, and the fit's are on Dask. Pass some of them as data=.")
    rows = _build_array_rows(fit.model, data.columns._replace(labels=data.labels))
    return _add_offset(rows, False if data.offset is None else data.offset, None, None)


def _build_array_rows(model: Model, columns: InputMatrix, check: bool = True) -> PredictionRows:
    (row_count, column_count), block = columns.block.shape, columns.block
    if column_count != (expected_count := len(model.metadata.reported_names)):
        raise GlmkitError(
            f"X has {column_count} columns, but the model was fitted to {expected_count}. They must match."
        )
    incomplete = columns.find_missing_rows(columns.compute_checksum()) if check else None
    matrix = ModelMatrix.from_block(block if incomplete is None else block[np.flatnonzero(~incomplete)])
    matrix = matrix.prepend_intercept() if model.metadata.family.has_thresholds else matrix
    labels = pd.RangeIndex(row_count) if columns.labels is None else columns.labels
    return PredictionRows(matrix, None, None if incomplete is None else ~incomplete, labels)


def _add_offset(
    rows: PredictionRows, option: Offset, table: Any, index: pd.Index[Any] | None
) -> PredictionRows:
    if option is False:
        return rows
    offset = as_numbers("offset", read_row_option(option, "offset", table, index, len(rows.labels)))
    offset = offset if rows.complete is None else offset[rows.complete]
    return rows._replace(offset=offset if rows.offset is None else offset + rows.offset)
