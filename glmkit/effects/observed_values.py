"""The values of a model's variables in the fitted rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, floor, log10, prod

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.effects.settings import Value, Variable, to_list
from glmkit.effects.steps import Steps, find_steps
from glmkit.effects.variables import Predictors, recode_column
from glmkit.errors import GlmkitError
from glmkit.formula.expression import list_variables
from glmkit.formula.summaries import Sample
from glmkit.model.base_fit import BaseFit
from glmkit.observations.observations import Observations
from glmkit.tables import Column, Labels

type GridOption = str | Iterable[str] | Mapping[str, object] | None  # variables, optionally with their values


class ObservedValues:
    """Levels, cell totals and default values of variables. The rows are read on demand."""

    def __init__(self, fit: BaseFit, predictors: Predictors) -> None:
        fit = fit.attach_pooled_rows()
        self.fit, self.predictors = fit, predictors
        self.has_rows = fit.training is not None
        self.has_variables = self.has_rows and predictors.metadata.spec is not None  # in memory or on Dask
        self._numeric_levels: dict[str, tuple[Value, ...] | None] = {}
        self._steps: dict[str, Steps] = {}

    def get_levels(self, variable: Variable) -> tuple[Value, ...] | None:
        """Return a factor's levels, (0, 1) for an indicator, a step variable's steps, or None."""
        if variable.levels is not None or not self.has_variables:
            return variable.levels
        if variable.name not in self._numeric_levels:
            self._numeric_levels[variable.name] = self._find_numeric_levels(variable)
        return self._numeric_levels[variable.name]

    def _find_numeric_levels(self, variable: Variable) -> tuple[Value, ...] | None:
        predictors, observations = self.predictors, self.fit.observations

        def is_binary(chunk: Chunk, table: Mapping[str, Column]) -> bool:
            values = np.asarray(_read_variable(predictors, variable, table, len(chunk.y)))
            return bool(((values == 0) | (values == 1)).all())

        if all(observations.map_table(self.get_source_columns([variable]), is_binary)):
            return (0, 1)
        if variable.is_factor or (steps := find_steps(observations, predictors, variable)) is None:
            return None
        self._steps[variable.name] = steps
        return steps.levels

    def get_reference(self, variable: Variable) -> Value:
        """Return the reference level of a variable that has levels."""
        levels = self.get_levels(variable)
        assert levels
        if variable.name in self._steps:
            return self._steps[variable.name].reference
        return variable.reference if variable.levels else levels[0]

    def build_cell_encoder(
        self, variables: Sequence[Variable]
    ) -> Callable[[Mapping[str, Column], int], Ints]:
        """Return a function that gives each row's cell in the cross table of ``variables``.

        The first variable varies fastest. A row with a missing value has the cell -1.
        """
        level_counts = [len(self.get_levels(variable) or ()) for variable in variables]
        predictors, steps = self.predictors, self._steps

        def encode_cells(table: Mapping[str, Column], row_count: int) -> Ints:
            cells, stride = np.zeros(row_count, np.intp), 1
            for variable, level_count in zip(variables, level_counts):
                values = _read_variable(predictors, variable, table, row_count)
                if variable.name in steps:
                    values = steps[variable.name].encode(np.asarray(values))
                codes = (values.codes if isinstance(values, Labels) else values).astype(np.intp)
                cells = np.where((cells < 0) | (codes < 0), -1, cells + codes * stride)
                stride *= level_count
            return cells

        return encode_cells

    def sum_by_cell(
        self, variables: Sequence[Variable], get_columns: Callable[[Chunk], Sequence[Floats | None]]
    ) -> Floats:
        """Sum columns within each cell of ``variables``, as (cells, columns). A None column counts rows.

        A pooled fit has the mean over its imputations.
        """
        encode_cells = self.build_cell_encoder(variables)
        cell_count = prod(len(self.get_levels(variable) or ()) for variable in variables)

        def sum_cells(chunk: Chunk, table: Mapping[str, Column]) -> Floats:
            bins = encode_cells(table, len(chunk.y)) + 1
            return np.array([np.bincount(bins, c, cell_count + 1)[1:] for c in get_columns(chunk)], float).T

        def sum_rows(observations: Observations) -> Floats:
            if not variables:
                return np.asarray(observations.dataset.sum_chunks(lambda chunk: (sum_cells(chunk, {}),))[0])
            return np.asarray(
                np.sum(observations.map_table(self.get_source_columns(variables), sum_cells), axis=0)
            )

        return np.asarray(
            np.mean([sum_rows(fit.observations) for fit in self.fit.imputations or [self.fit]], axis=0)
        )

    def count_rows(self, variables: Sequence[Variable]) -> Floats:
        """Return the cross table of row counts, with one axis per variable."""
        shape = [len(self.get_levels(variable) or ()) for variable in variables]
        return self.sum_by_cell(variables, lambda _: [None]).reshape(shape, order="F")

    def compute_mean(self, variable: Variable) -> float:
        """Return the mean, rounded so that the printed value is the value used."""
        sample = self._build_sample(variable, f"at={{{variable.name!r}: ...}}")
        return round_to_scale(sample.mean(), sample.compute_standard_deviation())

    def compute_median(self, variable: Variable) -> float:
        """Return the median, rounded so that the printed value is the value used."""
        sample = self._build_sample(variable, "reference=")
        return round_to_scale(float(sample.quantile(np.array([0.5]))[0]), sample.compute_standard_deviation())

    def sample_values(self, variable: Variable, max_count: int) -> Floats:
        """Return the sorted values, or ``max_count`` evenly spaced order statistics if there are more."""
        sample = self._build_sample(variable, "values=")
        ranks = np.linspace(0, max(sample.size - 1, 0), min(ceil(sample.size), max_count))
        return sample.get_order_statistics(ranks.round())

    def compute_range(self, variable: Variable) -> tuple[float, float]:
        return self._build_sample(variable, f"between={{{variable.name!r}: (from, to)}}").range()

    def compute_order_statistics(self, variable: Variable, max_count: int) -> Floats:
        """Return the values at up to ``max_count`` evenly spaced ranks, from the minimum to the maximum."""
        predictors = self.predictors

        def read_values(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Column, None]:
            return _read_variable(predictors, variable, table, len(chunk.y)), None

        sample = self.fit.observations.collect_sample(self.get_source_columns([variable]), read_values)
        ranks = np.linspace(0, sample.size - 1, min(int(sample.size), max_count))
        return sample.get_order_statistics(np.floor(ranks))

    def compute_quartiles(self, variable: Variable, remedy: str) -> list[float]:
        """Return the distinct quartiles, with the extremes if the interquartile range is zero."""
        sample = self._build_sample(variable, remedy)
        values = sample.quantile(np.array([0.25, 0.5, 0.75]))
        if values[0] == values[2]:
            values = np.array([*sample.range(), values[1]])
        return sorted({round_to_scale(value, float(np.ptp(values))) for value in values.tolist()})

    def build_grid(self, option: GridOption) -> dict[str, list[Value]]:
        """Return the values of each variable in ``option``; by default, its levels or quartiles."""
        grid = {}
        for name, values in (
            option if isinstance(option, Mapping) else dict.fromkeys(to_list(option))
        ).items():
            variable = self.predictors[name]
            if values is None:
                values = self.get_levels(variable) or self.compute_quartiles(variable, f"{{{name!r}: [...]}}")
            grid[variable.name] = [variable.validate_value(value) for value in to_list(values)]
            if not grid[variable.name]:
                raise GlmkitError(f"No values were given for {name}. Give at least one.")
        return grid

    def _build_sample(self, variable: Variable, remedy: str) -> Sample:
        if not self.has_variables:
            raise GlmkitError(
                f"The result depends on the value of {variable.name}, and this fit holds no table to take a "
                f"default from. Choose it with {remedy}."
            )
        predictors = self.predictors

        def read_values(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Column, Floats | None]:
            return _read_variable(predictors, variable, table, len(chunk.y)), _count_individuals(chunk)

        return self.fit.observations.collect_sample(self.get_source_columns([variable]), read_values)

    def get_source_columns(self, variables: Iterable[Variable]) -> set[str]:
        """Return the data columns from which ``variables`` are read."""
        factors = self.predictors.factors
        return {
            column
            for v in variables
            for column in (list_variables(factors[v.factors[0]].expression) if v.is_factor else [v.name])
        }


def _read_variable(
    predictors: Predictors, variable: Variable, table: Mapping[str, Column], row_count: int
) -> Column:
    if variable.is_factor:
        return predictors.evaluate_factor(variable.factors[0], {}, table, row_count)
    column = table[variable.name]
    return column if variable.levels is None else recode_column(column, variable.levels)


def _count_individuals(chunk: Chunk) -> Floats | None:
    """Return each row's frequency weight times its trials; None if there are neither."""
    if chunk.counts is None or chunk.trials is None:
        return chunk.trials if chunk.counts is None else chunk.counts
    return chunk.counts * chunk.trials


def round_to_scale(value: float, spread: float) -> float:
    """Round to three significant digits of ``spread``, or of ``value`` if that is smaller."""
    scale = min(spread, abs(value)) if abs(value) > 1e-9 * spread else spread
    return round(value, 2 - floor(log10(scale))) + 0.0 if scale > 0 else value
