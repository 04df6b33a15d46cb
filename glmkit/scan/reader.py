"""From a block of columns to a batch of problems: validate, encode, count and standardize."""

from typing import Any, NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import split_row_range
from glmkit.errors import GlmkitError, VarianceWarning, collect_warnings
from glmkit.families import Bernoulli
from glmkit.scan import table
from glmkit.scan.columns import ColumnBlock
from glmkit.scan.design import Problems
from glmkit.scan.single import ScanModel
from glmkit.scan.table import Records
from glmkit.tables import Column, Labels, as_labels, find_missing_mask, take

_CENTER_SAMPLE_SIZE = 100
_TILE_ROW_COUNT = 4096
_INFINITE_VALUE = "A value is infinite. Correct it, or make it NaN to drop the row."


class ProblemReader(NamedTuple):
    """Reads exposures or, if ``exposure`` is given, outcomes. Counts and errors go to the records."""

    model: ScanModel
    input_rows: Ints | None  # those that the model uses
    exposure: Floats | None

    def read_problems(self, block: ColumnBlock, records: Records) -> Problems:
        """Convert the columns to floating point without rounding, with zero in place of missing values."""
        if isinstance(block, np.ndarray) and self.exposure is None:
            # A row-major array is first made compact, so that its transposition stays in cache.
            compact = block.copy("K") if self.input_rows is None else block[:, self.input_rows]
            dtype: np.typing.DTypeLike = np.float32 if np.can_cast(block.dtype, np.float32) else np.float64
            values: Floats = np.asarray(np.ascontiguousarray(compact), dtype)
            is_observed = np.isfinite(values) if block.dtype.kind == "f" else None
        else:
            values = np.full((len(block), len(self.model.chunk.y)), np.nan)
            for index, column in enumerate(block):
                try:
                    records["note"][index] = self._encode_column(column, values[index])
                except GlmkitError as error:
                    records["status"][index], records["note"][index] = table.INVALID, str(error)
            is_observed = np.isfinite(values)
        if is_observed is None or not len(cells := np.flatnonzero(~is_observed)):
            is_observed = None
        else:
            infinite = cells[np.isinf(values.take(cells))] // values.shape[1]
            records["status"][infinite], records["note"][infinite] = table.INVALID, _INFINITE_VALUE
            values.put(cells, 0)
        if self.exposure is None:
            problems = Problems(values, self.model.chunk.y[None], is_observed)
        else:
            problems = Problems(self.exposure[None], values, is_observed)
        self._count_rows(problems, records)
        return problems

    def _encode_column(self, values: Any, output: Floats) -> str:
        """Write the values that are not missing to ``output``, and return any warnings."""
        if isinstance(values, GlmkitError):
            raise values
        column: Column = take(values, self.input_rows)
        column = column if isinstance(column, Labels) else column.astype(float, copy=False)
        is_missing = find_missing_mask(column)
        if is_missing is not None and is_missing.all():
            return ""
        rows = slice(None) if is_missing is None else ~is_missing
        column = take(column, rows)
        column = as_labels(column) if isinstance(column, Labels) else column
        if self.exposure is None:
            output[rows] = _encode_exposure(column)
            return ""
        if not isinstance(column, Labels) and np.isinf(column).any():
            raise GlmkitError(_INFINITE_VALUE)
        chunk, options = self.model.chunk, self.model.options
        weights = None if chunk.weights is None else chunk.get_prior_weights()[rows]
        with collect_warnings() as warnings:
            output[rows] = self.model.metadata.family.read_response(
                column, "outcome", weights, options.event
            ).y
        if options.has_robust_covariance:
            warnings = [warning for warning in warnings if not isinstance(warning, VarianceWarning)]
        return " ".join(map(str, warnings))

    def _count_rows(self, problems: Problems, records: Records) -> None:
        chunk, (exposure, y, is_observed) = self.model.chunk, problems
        counts, is_exposed = chunk.apply_counts(np.ones((1, len(chunk.y)))), exposure != 0
        records["n"] = counts.sum()
        if is_observed is not None:
            [records["n"]], is_exposed = _sum_rows(is_observed, [counts]), is_exposed & is_observed
        summands = {"n_exposed": counts}
        if isinstance(self.model.metadata.family, Bernoulli):
            trials = counts if chunk.trials is None else counts * chunk.trials
            if chunk.weights is not None and chunk.trials is None:  # the weights of proportions are trials
                trials = np.where(((y > 0) & (y < 1)).any(axis=1, keepdims=True), chunk.weights, counts)
            summands |= {"exposed_cases": trials * y, "exposed_controls": trials * (1 - y)}
        for name, sums in zip(summands, _sum_rows(is_exposed, list(summands.values()))):
            records[name] = sums
        is_empty = (records["n"] == 0) & (records["status"] == "")
        records["status"][is_empty], records["note"][is_empty] = table.INVALID, "All values are missing."

    def standardize_exposure(self, problems: Problems, records: Records) -> tuple[Problems, Floats]:
        """Mark the constant exposures. Return the problems with exposures within ±1, and the divisors."""
        exposure, is_observed = problems.exposure, problems.is_observed
        is_constant = records["n_exposed"] == 0
        if self.model.metadata.intercept is not None:
            for index in np.flatnonzero((records["n_exposed"] == records["n"]) & ~is_constant):
                values = exposure[
                    index % len(exposure), slice(None) if is_observed is None else is_observed[index]
                ]
                is_constant[index] = values.min() == values.max()
            # Centering conditions a column that is far from zero, and makes one that is mostly 2 sparse.
            sample = np.sort(exposure[:, :: max(exposure.shape[1] // _CENTER_SAMPLE_SIZE, 1)]).astype(float)
            low, median, high = (sample[:, [int(sample.shape[1] * level)]] for level in (0.15, 0.5, 0.85))
            if (center := np.where(np.abs(median) > 3 * (high - low), median, 0.0)).any():
                exposure = exposure - center
                if is_observed is not None and self.exposure is None:
                    exposure *= is_observed
        records["status"][is_constant & (records["status"] == "")] = table.CONSTANT
        # Division by a power of two is exact.
        magnitude = np.maximum(exposure.max(axis=1), -exposure.min(axis=1))
        scale = np.ldexp(np.ones_like(magnitude), np.frexp(np.nextafter(magnitude, 0))[1])
        return problems._replace(exposure=exposure / scale[:, None]), np.broadcast_to(scale, len(records))


def _sum_rows(mask: Bools, summands: list[Floats]) -> Floats:
    """Sum each (batch or 1, rows) array over each problem's rows in ``mask``."""
    parts = []
    for rows in split_row_range(mask.shape[1], _TILE_ROW_COUNT):
        indicator = mask[:, rows].astype(float)
        sums: list[Floats] = [np.vecdot(indicator, values[:, rows]) for values in summands]
        parts.append(np.broadcast_arrays(*sums))
    return np.array(parts, float).sum(axis=0)


def _encode_exposure(column: Column) -> Floats:
    """Code labels as a formula does: 1 for True or the second level."""
    if not isinstance(column, Labels):
        return column
    if len(column.levels) > 2:
        raise GlmkitError(
            f"It has {len(column.levels):,} labels, but an exposure is a number or has two labels."
        )
    return (np.array(column.levels)[column.codes] if column.levels == (True,) else column.codes).astype(float)
