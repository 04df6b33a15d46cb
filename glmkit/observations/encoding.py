"""Encode selected rows as a `Chunk`. Every ingestion path ends here, with one partition or with many."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.design.matrix import Coding, ModelMatrix
from glmkit.errors import GlmkitError, GlmkitWarning, VarianceWarning, collect_warnings, warn
from glmkit.families import Categorical, Family, Response
from glmkit.families.ordinal import sort_numeric_levels
from glmkit.formula import FormulaSpec
from glmkit.formula.expression import Call, Variable
from glmkit.formula.rows import as_numbers
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.survey_design import DesignEncoder, SurveyDesign
from glmkit.options import Options
from glmkit.tables import Column, Labels, take
from glmkit.tables.columns import Level, get_row_count
from glmkit.tables.row_options import ROW_OPTIONS, get_option_name, is_categorical_option

_MAX_UNCHECKED_CLASSES = 20


class SelectedRows(NamedTuple):
    """The rows that are complete, have nonzero weight and are in the subset."""

    matrix: ModelMatrix
    response: Column
    options: Mapping[str, Column]  # keyed as `Options.row_columns`
    formula_offset: Floats | None
    mask: Bools | None  # over the input rows; None selects all
    groups: Ints | None = None  # the codes of the formula's grouping term
    input_options: Mapping[str, Column] = {}  # `options` in every input row, for a survey's design


class EncodingSummary(NamedTuple):
    """The properties of one partition's chunk that determine the metadata."""

    family: Family
    levels: tuple[Level, ...] | None
    nobs: int
    coding: Coding
    warnings: list[GlmkitWarning]
    survey_design: SurveyDesign | None = None


class EncodedRows(NamedTuple):
    chunk: Chunk
    input_indices: Ints | None  # the input row of each row of the chunk; None is the identity
    summary: EncodingSummary


class RowEncoder(NamedTuple):
    """Validates and encodes the response and the per-row options."""

    family: Family
    response_name: str
    response_level: object
    class_names: Sequence[Level] | None = None  # of the columns of a count matrix
    # Distinct responses of all partitions. They are appended to each partition's, so that encodings agree.
    response_examples: Column | None = None
    survey: DesignEncoder | None = None
    is_response_ordered: bool = False
    adds_intercept: bool = False

    @classmethod
    def from_spec(cls, spec: FormulaSpec, options: Options) -> RowEncoder:
        return cls(
            options.resolve_family(),
            spec.response_name,
            options.response_level,
            get_class_names(spec),
            is_response_ordered=spec.is_response_ordered,
        )

    def encode_rows(self, rows: SelectedRows) -> EncodedRows | None:
        """Return the chunk of ``rows``, or None if every row has zero trials."""
        _check_weights(rows.options)
        if self.survey:
            rows = rows._replace(options=self.survey.encode_options(rows.options))
        if self.adds_intercept:
            rows = rows._replace(matrix=rows.matrix.prepend_intercept())
        column, examples, counts = rows.response, self.response_examples, _get_numbers(rows, "freq_weights")
        indices: Ints | None = None  # the selected row of each row of the chunk
        if isinstance(self.family, Categorical) and not isinstance(column, Labels) and column.ndim == 2:
            indices, column, cell_counts = self._expand_counts(column)
            counts = cell_counts if counts is None else cell_counts * counts[indices]
            examples = None if examples is None else self._expand_counts(np.asarray(examples))[1]
            if not len(indices):
                return None
        prior_weights = _take_rows(_get_numbers(rows, "weights"), indices)
        with collect_warnings() as warnings:
            response = self._read_response(column, prior_weights, examples)

        weights = None
        for factor in (prior_weights, response.trials, counts):
            if factor is not None:
                weights = factor if weights is None else weights * factor
        offset = _take_rows(_sum_offsets(rows, response.family), indices)
        block = rows.matrix.block if indices is None else rows.matrix.block[indices]
        fields = _stack_chunk_fields(rows.options, indices)
        fields["groups"] = _take_rows(rows.groups, indices)
        chunk = Chunk(block, response.y, weights, offset, counts, response.trials)._replace(**fields)
        if response.trials is not None and not response.trials.all():
            if not response.trials.any():
                return None
            indices = np.flatnonzero(response.trials)
            chunk = chunk.take(indices)
        if rows.mask is not None:
            indices = _take_rows(np.flatnonzero(rows.mask), indices)
        nobs = int(chunk.observation_count)
        summary = EncodingSummary(response.family, response.levels, nobs, rows.matrix.coding, warnings)
        if self.survey:
            summary = summary._replace(survey_design=self.survey.design)
        return EncodedRows(chunk, indices, summary)

    def _expand_counts(self, counts: Floats) -> tuple[Ints, Labels, Floats]:
        """Return the row index, class and count of each nonzero cell of a count matrix."""
        if len(invalid := counts[(counts < 0) | (counts != np.rint(counts))]):
            raise GlmkitError(
                f"The response {self.response_name!r} holds {invalid[0]:g}, which is not a count. Give one "
                "column of non-negative integers per class."
            )
        names = tuple(self.class_names or range(counts.shape[1]))
        if len(set(names)) < len(names):
            raise GlmkitError(f"The response {self.response_name!r} has duplicate column names. Rename them.")
        row_indices, class_codes = np.nonzero(counts)
        return row_indices, Labels(class_codes, names), counts[row_indices, class_codes]

    def _read_response(self, column: Column, weights: Floats | None, examples: Column | None) -> Response:
        row_count = get_row_count(column)
        if examples is not None:
            column = concatenate_columns([column, examples])
            weights = None if weights is None else np.append(weights, np.zeros(get_row_count(examples)))
        if self.family.has_thresholds and isinstance(column, Labels) and not self.is_response_ordered:
            column = sort_numeric_levels(column, self.response_name)
        with np.errstate(all="ignore"):
            response = self.family.read_response(column, self.response_name, weights, self.response_level)
        trials = None if response.trials is None else response.trials[:row_count]
        return response._replace(y=response.y[:row_count], trials=trials)


def get_class_names(spec: FormulaSpec) -> list[str] | None:
    """Name the columns of a ``cbind`` response by variable, by keyword, or else by 1-based position."""
    response = spec.response
    if not isinstance(response, Call) or response.function != "cbind":
        return None
    names = [arg.name if isinstance(arg, Variable) else str(i) for i, arg in enumerate(response.args, 1)]
    return [*names, *response.keywords]


def concatenate_columns(columns: Sequence[Column]) -> Column:
    """Concatenate columns that are all numeric, or all categorical with the same levels."""
    values = np.concatenate([column.codes if isinstance(column, Labels) else column for column in columns])
    return Labels(values, columns[0].levels) if isinstance(columns[0], Labels) else values


def _take_rows[Scalar: np.generic](
    values: NDArray[Scalar] | None, indices: Ints | None
) -> NDArray[Scalar] | None:
    return values if values is None or indices is None else values[indices]


def _get_numbers(rows: SelectedRows, name: str) -> Floats | None:
    return as_numbers(name, rows.options[name]) if name in rows.options else None


def _check_weights(options: Mapping[str, Column]) -> None:
    for name in ("weights", "freq_weights"):
        if name not in options:
            continue
        values = as_numbers(name, options[name])
        if values.min() < 0:
            raise GlmkitError(f"{name} holds {values.min():g}. Weights must be zero or more.")
        if name == "freq_weights" and len(fractions := values[values != np.rint(values)]):
            raise GlmkitError(
                f"freq_weights holds {fractions[0]:g}, but counts rows and must be whole. For other weights, "
                "use weights=."
            )


def _sum_offsets(rows: SelectedRows, family: Family) -> Floats | None:
    offsets = [offset for offset in (rows.formula_offset, _get_numbers(rows, "offset")) if offset is not None]
    if offsets and family.constraint_count > 2:
        raise GlmkitError(
            "An offset has no meaning for three or more classes, since it would depend on the reference "
            "class. Enter the variable as a predictor."
        )
    return sum(offsets[1:], offsets[0]) if offsets else None


def _stack_chunk_fields(options: Mapping[str, Column], indices: Ints | None) -> dict[str, Any]:
    """Return the options that have a `RowOption.chunk_field`, as (rows,) or (columns, rows) arrays."""
    fields = defaultdict(list)
    for key, column in options.items():
        if field := ROW_OPTIONS[get_option_name(key)].chunk_field:
            column = take(column if is_categorical_option(key) else as_numbers(key, column), indices)
            fields[field].append(column.codes if isinstance(column, Labels) else column)
    return {field: arrays[0] if len(arrays) == 1 else np.stack(arrays) for field, arrays in fields.items()}


class DesignNames(NamedTuple):
    """The names and roles of a model's columns."""

    response_name: str
    column_names: tuple[str, ...]
    intercept: int | None
    spec: FormulaSpec | None = None
    named_columns: bool = False

    @classmethod
    def from_spec(cls, spec: FormulaSpec) -> DesignNames:
        return cls(spec.response_name, spec.layout.column_names, 0 if spec.has_intercept else None, spec)


def _check_class_count(name: str, class_count: int, nobs: int, penalty: object) -> None:
    """Reject an ID column as the response: many classes, with few observations in each."""
    min_class_size = 2.0
    if penalty in (None, "firth", "median"):  # their cost grows steeply with the number of classes
        min_class_size = max(min_class_size, class_count / _MAX_UNCHECKED_CLASSES)
    if class_count > _MAX_UNCHECKED_CLASSES and nobs < min_class_size * class_count:
        raise GlmkitError(
            f"The response {name!r} has {class_count:,} classes in {nobs:,} observations, as an ID column "
            f"does. That many classes need {min_class_size:g} observations each on average. Choose another "
            "response, or merge its rare classes."
        )


class IncompleteRows(NamedTuple):
    """The rows that were dropped for missing values: in total, and by variable."""

    row_count: int
    missing_counts: tuple[tuple[str, int], ...]


def _require_intercept(names: DesignNames) -> DesignNames:
    """Name the intercept that an ordinal model adds to a caller's X, and refuse a formula without one."""
    if names.spec is None:
        return names._replace(column_names=("(Intercept)", *names.column_names), intercept=0)
    if names.intercept is None:
        raise GlmkitError(
            "The thresholds of an ordinal model replace the intercept, so the formula cannot remove it. "
            "Delete '- 1' or '0 +'; params has no intercept in any case."
        )
    return names


def build_metadata(
    names: DesignNames, summaries: Sequence[EncodingSummary], options: Options, incomplete: IncompleteRows
) -> ModelMetadata:
    """Combine the summaries of the non-empty partitions, and issue their warnings once."""
    if not summaries:
        raise GlmkitError(f"Every count in the response {names.response_name!r} is zero. Check the data.")
    family, levels, nobs = summaries[0].family, summaries[0].levels, sum(s.nobs for s in summaries)
    if family.has_thresholds:
        names = _require_intercept(names)
    else:
        _check_class_count(names.response_name, len(levels or ()), nobs, options.penalty)
    for warning in next((summary.warnings for summary in summaries if summary.warnings), []):
        if not (isinstance(warning, VarianceWarning) and options.has_robust_covariance):
            warn(str(warning), type(warning))
    offset = options.per_row.get("offset")
    return ModelMetadata(
        family=family,
        levels=levels,
        nobs=nobs,
        incomplete_count=incomplete.row_count,
        missing_counts=incomplete.missing_counts,
        offset=offset if isinstance(offset, str) else offset is not None,
        is_survey=options.survey is not None,
        **names._asdict(),
    )
