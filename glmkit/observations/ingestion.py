"""Build `Observations` from data in memory. The Dask backend applies the same steps to each partition."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import DenseBlock, StackedBlock
from glmkit.design.dataset import InMemoryDataset
from glmkit.design.matrix import ModelMatrix, assemble_model_matrix
from glmkit.errors import GlmkitError
from glmkit.formula import ModelFrame, read_formula
from glmkit.formula.rows import as_numbers, combine_masks
from glmkit.formula.selection import select_rows_to_fit
from glmkit.formula.subset import convert_subset_mask
from glmkit.observations.arrays import MAX_COPIED_CELLS, InputMatrix, find_column_constants, read_input_matrix
from glmkit.observations.encoding import DesignNames, IncompleteRows, RowEncoder, SelectedRows, build_metadata
from glmkit.observations.observations import ExcludedRows, Observations
from glmkit.observations.survey_design import encode_design
from glmkit.options import Options
from glmkit.tables import (
    Column,
    Labels,
    Source,
    Table,
    as_column,
    as_labels,
    find_missing_mask,
    read_row_option,
    take,
)
from glmkit.tables.columns import Level, get_row_count
from glmkit.tables.metadata import read_metadata
from glmkit.tables.row_options import is_categorical_option

_MAX_LISTED_NAMES = 5


def ingest_table(
    formula: str, data: object, options: Options, scope: Mapping[str, object] | None, max_columns: int | None
) -> Observations:
    """Apply ``formula`` to a table in memory."""
    options.resolve_family()  # fail before reading the table
    frame = read_formula(
        formula,
        data,
        options=options.row_columns,
        scope=scope,
        missing=options.missing,
        max_columns=max_columns,
    )
    matrix = assemble_model_matrix(frame.term_factors, frame.row_count)
    groups = None if frame.groups is None else frame.groups.codes
    rows = SelectedRows(
        matrix, frame.response, frame.options, frame.offset, frame.used, groups, frame.input_options
    )
    # The fit retains the frame, but not a second copy of its rows, nor the labels of a survey's design.
    frame = replace(
        frame,
        table=_detach_table(frame, matrix),
        term_factors=[],
        options={},
        input_options={key: value for key, value in frame.input_options.items() if key == "freq_weights"},
        borrowed_columns=frozenset(),
    )
    encoder, names = RowEncoder.from_spec(frame.spec, options), DesignNames.from_spec(frame.spec)
    observations = _build_observations(
        rows, encoder, names, options, IncompleteRows(frame.incomplete_count, frame.missing_counts)
    )
    subset_count = frame.input_row_count if frame.subset is None else int(frame.subset.sum())
    excluded = ExcludedRows.from_counts(
        [(frame.input_row_count, subset_count, frame.incomplete_count, frame.row_count)]
    )
    return replace(
        observations, labels=frame.index, offset=frame.input_offset, frame=frame, excluded_rows=excluded
    )


def _detach_table(frame: ModelFrame, matrix: ModelMatrix) -> Table:
    """Replace the table's borrowed columns by views of ``matrix``, or by copies if that omits rows."""
    indices = {k: v for k, v in frame.spec.main_effect_columns.items() if k in frame.borrowed_columns}
    if frame.used is None:
        dense = matrix.block.left if isinstance(matrix.block, StackedBlock) else matrix.block
        assert isinstance(dense, DenseBlock)
        stored_indices, _ = matrix.coding.split_selection(np.array(list(indices.values()), np.intp))
        columns = {name: dense.values[:, index] for name, index in zip(indices, stored_indices, strict=True)}
    else:
        columns = {name: np.array(frame.table[name]) for name in indices}
    return replace(frame.table, columns=frame.table.columns | columns)


def ingest_arrays(X: object, y: object, options: Options) -> Observations:
    """Use ``X`` as the model matrix. Its first nonzero constant column is the intercept."""
    columns = read_input_matrix(X)
    observations = _ingest_columns(columns, columns.compute_checksum(), y, options)
    if observations.metadata.intercept is not None:  # the family has added its own
        return observations
    intercept = find_intercept([find_column_constants(columns.block, observations.input_indices)])
    return replace(observations, metadata=replace(observations.metadata, intercept=intercept))


def ingest_estimator_arrays(
    X: object, y: Column, options: Options, feature_names: Sequence[str] | None, *, fit_intercept: bool
) -> Observations:
    """Follow scikit-learn's conventions: ``X`` is finite, and only ``fit_intercept`` adds an intercept."""
    columns = read_input_matrix(X, is_retained=not fit_intercept)
    block, names = columns.block, columns.column_names if feature_names is None else tuple(feature_names)
    is_borrowed = columns.is_borrowed
    if fit_intercept:
        names = ("Intercept", *names)
        if isinstance(block, DenseBlock) and block.values.size <= MAX_COPIED_CELLS:
            values = np.empty((block.shape[0], len(names)), order="F")
            values[:, 0], values[:, 1:] = 1.0, block.values
            block, is_borrowed = DenseBlock(values), False
        else:
            block = StackedBlock(DenseBlock(np.ones((block.shape[0], 1))), block)
    columns = InputMatrix(block, names, None, is_borrowed)
    if not np.isfinite(checksum := columns.compute_checksum()).all():
        raise GlmkitError("Input X contains NaN or infinity. Impute those values, or drop their rows.")
    observations = _ingest_columns(columns, checksum, y, options)
    metadata = replace(observations.metadata, intercept=0 if fit_intercept else None, named_columns=False)
    return replace(observations, metadata=metadata)


def _ingest_columns(columns: InputMatrix, checksum: Floats, y: object, options: Options) -> Observations:
    encoder = build_array_encoder(y, options)
    selection = select_array_rows(columns, checksum, y, encoder.response_name, options.row_columns)
    incomplete = check_array_rows([selection.counts], options.missing)
    names = DesignNames(encoder.response_name, columns.column_names, None, None, columns.names is not None)
    return replace(
        _build_observations(selection.rows, encoder, names, options, incomplete),
        labels=selection.labels,
        offset=selection.input_offset,
        columns=columns,
        checksum=checksum if columns.is_borrowed else None,
        excluded_rows=ExcludedRows.from_counts([selection.counts[:4]]),
    )


def _build_observations(
    rows: SelectedRows, encoder: RowEncoder, names: DesignNames, options: Options, incomplete: IncompleteRows
) -> Observations:
    if options.survey:
        survey, row_options = encode_design(options.survey, rows.input_options, rows.options, rows.mask)
        encoder, rows = encoder._replace(survey=survey), rows._replace(options=row_options)
    encoded = encoder.encode_rows(rows)
    metadata = build_metadata(names, [encoded.summary] if encoded else [], options, incomplete)
    assert encoded is not None
    dataset = InMemoryDataset.split(encoded.chunk, encoded.summary.coding, metadata.family.predictor_count)
    return Observations(metadata, dataset, encoded.input_indices, survey_design=encoded.summary.survey_design)


def find_intercept(constants: Sequence[Floats]) -> int | None:
    """Return the first column that has the same `find_column_constants` value in every partition."""
    indices = np.flatnonzero(np.equal(constants, constants[0]).all(axis=0))
    return int(indices[0]) if len(indices) else None


def build_array_encoder(y: object, options: Options) -> RowEncoder:
    """Name the response and its classes after the pandas object ``y``, if it is one."""
    name = str(y.name) if isinstance(y, pd.Series) and y.name is not None else "y"
    family, is_ordered = options.resolve_family(), read_metadata(y, name, {}).is_ordered
    return RowEncoder(
        family,
        name,
        options.response_level,
        get_matrix_class_names(y),
        is_response_ordered=is_ordered,
        adds_intercept=family.has_thresholds,
    )


def get_matrix_class_names(y: object) -> list[Level] | None:
    """Return the column names of the count matrix ``y``, if it is a DataFrame."""
    if not isinstance(y, pd.DataFrame):
        return None
    return [name if isinstance(name, int | float) else str(name) for name in y.columns.tolist()]


class RowCounts(NamedTuple):
    """The outcome of selecting the rows of one partition of a model matrix."""

    input_count: int
    subset_count: int
    incomplete_count: int
    selected_count: int
    missing_counts: tuple[tuple[str, int], ...]


class ArraySelection(NamedTuple):
    rows: SelectedRows
    counts: RowCounts
    labels: pd.Index[Any] | None  # of the input rows
    input_offset: Floats | None


def select_array_rows(
    columns: InputMatrix, checksum: Floats, y: object, response_name: str, row_columns: Mapping[str, object]
) -> ArraySelection:
    """Align ``y`` and the per-row options with X, and select the rows to fit."""
    row_count, labels = columns.block.shape[0], columns.labels
    response = read_response_column(y, response_name, labels, row_count)
    if labels is None and isinstance(y, pd.Series | pd.DataFrame):
        labels = y.index
    options, subset = read_row_options(row_columns, None, labels, row_count)
    arguments = [(response_name, response), *options.items()]
    column_masks: Iterable[tuple[str, Bools | None]] = columns.generate_missing_masks(checksum, subset)
    if columns.names is None:
        column_masks = [("X", combine_masks(mask for _, mask in column_masks))]
    incomplete, missing_counts = None, dict[str, int]()
    for name, mask in chain(column_masks, ((key, find_missing_mask(column)) for key, column in arguments)):
        if mask is not None:
            incomplete = combine_masks([incomplete, mask])
            missing_counts[name] = int(np.count_nonzero(mask if subset is None else mask & subset))
    selected, incomplete_count = select_rows_to_fit([incomplete], options, subset)
    block = columns.block if selected is None else columns.block[np.flatnonzero(selected)]
    counts = RowCounts(
        row_count,
        row_count if subset is None else int(subset.sum()),
        incomplete_count,
        block.shape[0],
        tuple((name, count) for name, count in missing_counts.items() if count),
    )
    rows = SelectedRows(
        ModelMatrix.from_block(block),
        _select_finite(response_name, response, selected),
        {key: _select_finite(key, column, selected) for key, column in options.items()},
        None,
        selected,
        input_options=options,
    )
    offset = as_numbers("offset", options["offset"]) if "offset" in options else None
    return ArraySelection(rows, counts, labels, offset)


def read_row_options(
    row_columns: Mapping[str, object], source: Source | None, labels: pd.Index[Any] | None, row_count: int
) -> tuple[dict[str, Column], Bools | None]:
    """Convert the per-row options to columns, and ``subset`` to a mask."""
    options = {
        key: read_row_option(value, key, source, labels, row_count) for key, value in row_columns.items()
    }
    subset = convert_subset_mask(options.pop("subset")) if "subset" in options else None
    return {k: v if is_categorical_option(k) else as_numbers(k, v) for k, v in options.items()}, subset


def read_response_column(y: Any, name: str, labels: pd.Index[Any] | None, row_count: int) -> Column:
    """Convert ``y``, a vector or a matrix of counts, to one column. pandas objects are aligned by index."""
    try:
        shape: tuple[int, ...] = () if isinstance(y, Labels) else np.shape(y)
    except ValueError:
        raise GlmkitError(f"The rows of {name} differ in length. Pass a vector or a matrix.") from None
    if len(shape) == 2:
        parts = [column for _, column in y.items()] if isinstance(y, pd.DataFrame) else np.asarray(y).T
        columns = [read_response_column(part, name, labels, row_count) for part in parts]
        return columns[0] if shape[1] == 1 else np.column_stack([as_numbers(name, c) for c in columns])
    if isinstance(y, pd.Series):
        return read_row_option(y, name, None, labels, row_count)
    if get_row_count(column := as_column(y, name)) != row_count:
        raise GlmkitError(
            f"{name} has {get_row_count(column)} values, but X has {row_count} rows. They must match."
        )
    return column


def _select_finite(name: str, column: Column, selected: Bools | None) -> Column:
    column = take(column, selected)
    if isinstance(column, Labels):
        return as_labels(column)
    if np.isinf(column).any():
        raise GlmkitError(f"{name} holds an infinite value. Correct it, or make it NaN to drop the row.")
    return column


def check_array_rows(counts: Sequence[RowCounts], missing: str) -> IncompleteRows:
    """Apply the ``missing`` policy to all partitions, and count the incomplete rows."""
    if missing not in ("drop", "raise"):
        raise GlmkitError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    missing_counts = sum((Counter(dict(count.missing_counts)) for count in counts), Counter[str]())
    arguments = " and ".join(name for name, _ in missing_counts.most_common(_MAX_LISTED_NAMES))
    if arguments and missing == "raise":
        raise GlmkitError(f"{arguments} has missing values. Fill them in, or use missing='drop'.")
    if not any(count.selected_count for count in counts):
        if not any(count.input_count for count in counts):
            cause = "X is empty"
        elif not any(count.subset_count for count in counts):
            cause = "subset selects none of the rows"
        else:
            cause = f"values are missing in {arguments}" if arguments else "every weight is zero"
        raise GlmkitError(f"There are no complete rows to fit: {cause}.")
    return IncompleteRows(sum(count.incomplete_count for count in counts), tuple(missing_counts.items()))
