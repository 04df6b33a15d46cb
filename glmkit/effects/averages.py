"""Predictions and their derivatives, averaged over the fitted rows, with gradients for the delta method."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import DenseBlock, StackedBlock, split_row_range
from glmkit.design.dataset import Chunk, sum_tuples
from glmkit.design.matrix import Coding, ModelMatrix
from glmkit.design.packing import flatten_batch_axes
from glmkit.design.threads import configure_numerics
from glmkit.effects.differentiation import differentiate
from glmkit.effects.mean_derivatives import (
    MeanDerivatives,
    differentiate_cumulative_link,
    differentiate_marginal_means,
    differentiate_ordinal_class,
    differentiate_softmax,
)
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.offsets import Offsets
from glmkit.effects.ordinal import compute_densities
from glmkit.effects.row_predictions import predict_rows
from glmkit.effects.settings import Setting, Variable
from glmkit.effects.subgroups import Subgroups
from glmkit.effects.subterms import Submatrix, Subterm
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.families import Ordinal
from glmkit.families.ordinal import build_cut_points
from glmkit.formula.expression import list_variables
from glmkit.model.model import Model
from glmkit.tables import Column, find_missing_mask, take

_MAX_OUTCOME_CELLS = 2**20  # rows × classes of one temporary array


class Scenario(NamedTuple):
    """A counterfactual: all rows under ``setting``. Its results are the average mean, then each slope."""

    setting: Setting
    slopes: Sequence[Variable] = ()


class Averages(NamedTuple):
    values: Floats  # (results, subgroups, outcomes)
    gradients: Floats  # (results, subgroups, outcomes, model coefficients and auxiliary parameters)
    at_limit: Bools  # (results, subgroups): whether separation puts a row's mean on the boundary of its range

    def divide_by_first(self) -> Averages:
        """Return the other results' ratios to the first, with the gradients of their logarithms."""
        relative = self.gradients / self.values[..., None]
        return Averages(
            self.values[1:] / self.values[0], relative[1:] - relative[0], self.at_limit[1:] | self.at_limit[0]
        )


def compute_averages(
    observed: ObservedValues, scenarios: Sequence[Scenario], subgroups: Subgroups
) -> Averages:
    """Compute the results of all ``scenarios`` in one pass over the rows."""
    model, dataset = observed.fit.model, observed.fit.observations.dataset
    evaluators = [_ScenarioEvaluator(model, observed.predictors, dataset.coding, s) for s in scenarios]
    names, split_chunk, size = (
        _list_columns(observed, evaluators, subgroups),
        subgroups.split_chunk,
        subgroups.size,
    )

    def sum_chunk(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Floats, ...]:
        totals: list[Floats] = []
        for subgroup, part, columns in split_chunk(range(size), chunk, table):
            sums = list(map(np.concatenate, zip(*(e.compute_sums(part, columns) for e in evaluators))))
            totals = totals or [np.zeros((len(s), size, *s.shape[1:])) for s in sums]
            for total, values in zip(totals, sums):
                total[:, subgroup] = values
        return tuple(totals)

    max_row_count = _MAX_OUTCOME_CELLS // model.metadata.family.outcome_count

    def sum_parts(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Floats, ...]:
        if len(chunk.y) <= max_row_count:
            return sum_chunk(chunk, table)
        return sum_tuples(
            sum_chunk(chunk.take(rows), {name: take(column, rows) for name, column in table.items()})
            for rows in split_row_range(len(chunk.y), max_row_count)
        )

    with configure_numerics():
        values, gradients, divergent_counts, weights = subgroups.observations.sum_table(names, sum_parts)
    with np.errstate(invalid="ignore"):  # a subgroup in which a variable is always missing has no slope
        gradients = gradients.reshape(*values.shape, -1) / weights[..., None, None]
        return Averages(values / weights[..., None], gradients, divergent_counts > 0)


class AverageFunction:
    """The results of `compute_averages` as functions of finite working parameters."""

    def __init__(self, observed: ObservedValues, scenarios: Sequence[Scenario], subgroups: Subgroups) -> None:
        self.model, self.dataset = (
            replace(observed.fit.model, recession=None),
            observed.fit.observations.dataset,
        )
        self.subgroups = subgroups
        self.evaluators = [
            _ScenarioEvaluator(
                self.model, observed.predictors, self.dataset.coding, Scenario(setting, slopes)
            )
            for setting, variables in scenarios
            for slopes in [[], *([variable] for variable in variables)]
        ]
        self.names = _list_columns(observed, self.evaluators, subgroups)

    def evaluate(self, results: Ints, subgroups: Ints, outcomes: Ints, coef: Floats) -> tuple[Floats, Floats]:
        """Compute each result and its gradient in one subgroup and outcome, at its own row of ``coef``."""
        evaluators = [copy(self.evaluators[result]) for result in results]
        for evaluator, parameters in zip(evaluators, coef):
            evaluator.set_model(replace(self.model, coef=parameters))
        split_chunk, width = self.subgroups.split_chunk, len(self.model.aliased) + self.model.auxiliary_count

        def sum_chunk(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Floats, ...]:
            totals, total_gradients = np.zeros((2, len(evaluators))), np.zeros((len(evaluators), width))
            for subgroup, part, columns in split_chunk(set(subgroups.tolist()), chunk, table):
                for i in np.flatnonzero(subgroups == subgroup).tolist():
                    values, gradients, _, weights = evaluators[i].compute_sums(part, columns, outcomes[i])
                    gradient = gradients[-1].ravel()
                    totals[:, i] = values[-1, 0], weights[-1]
                    total_gradients[i, : len(gradient)] = gradient
            return totals, total_gradients

        (values, weights), gradients = self.subgroups.observations.sum_table(self.names, sum_chunk)
        return values / weights, gradients / weights[:, None]

    def find_null_contrast(self, result: int, baseline: int | None) -> Floats | None:
        """Return the contrast by which a slope or a difference changes η, if it is the same in all rows."""
        new, contrast = self.evaluators[result], np.zeros(self.model.shape[1])
        if baseline is None:
            contrast[list(new.linear_columns.values())] = 1
        elif new.offset_setting == (old := self.evaluators[baseline]).offset_setting:
            for sign, submatrix in (1, new.constant_submatrix), (-1, old.constant_submatrix):
                if submatrix is None:
                    return None
                contrast[submatrix.columns] += sign * submatrix.multiply_transpose(np.ones((1, 1)))[0]
        return contrast if contrast.any() else None


def _list_columns(
    observed: ObservedValues, evaluators: Sequence[_ScenarioEvaluator], subgroups: Subgroups
) -> set[str]:
    """List the data columns that a pass reads."""
    if not any(evaluator.needs_table for evaluator in evaluators):
        return subgroups.columns
    if (spec := observed.predictors.metadata.spec) is None:
        raise GlmkitError("This needs the variables behind the model's columns. Fit a formula with gk.glm.")
    return {*subgroups.columns, *spec.variables, *Offsets(observed.predictors).columns}


class _ScenarioEvaluator:
    """One scenario, with the quantities that all chunks share precomputed."""

    def __init__(self, model: Model, predictors: Predictors, coding: Coding, scenario: Scenario) -> None:
        self.predictors, self.coding = predictors, coding
        self.setting, self.slopes = predictors.complete_setting(scenario.setting), scenario.slopes
        self.subterms = predictors.get_subterms(
            predictors[name] for name in self.setting if name in predictors
        )
        self.offsets = offsets = Offsets(predictors)
        self.offset_setting = offsets.restrict_setting(self.setting)
        names = predictors.get_variable_names(
            name for subterm in self.subterms for name in subterm.factor_names
        )
        varies_by_row = any(name not in self.setting for name in names)
        self.constant_submatrix = (
            None if varies_by_row else predictors.build_submatrix(self.subterms, self.setting, {}, 1)
        )
        # For a variable that is exactly one model column, dη/dx is that column's coefficient.
        self.linear_columns = {
            v.name: subterms[0].columns.start
            for v in self.slopes
            if v.is_linear
            and v.name not in offsets.columns
            and len(subterms := predictors.get_subterms([v])) == len(subterms[0].members) == 1
        }
        self.needs_table = (
            varies_by_row
            or len(self.linear_columns) < len(self.slopes)
            or offsets.needs_table(self.offset_setting)
        )
        self.set_model(model)

    def set_model(self, model: Model) -> None:
        """Set everything that depends on the parameters' values."""
        self.model, coef = model, model.coef[: model.coefficient_count]
        self.coef = model.basis.to_model(coef, model.shape[0]).reshape(model.shape)
        unaffected_coef = self.coef.copy()
        unaffected_coef[:, [j for subterm in self.subterms for j in subterm.columns]] = 0
        self.unaffected_coef = self.coding.expand_coefficients(unaffected_coef[None])

    def compute_sums(
        self, chunk: Chunk, table: Mapping[str, Column], outcome: int | None = None
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each result's weighted sum, gradient, count of divergent rows and total weight.

        With finite parameters, ``outcome`` restricts the results to one class.
        """
        row_count = len(chunk.y)
        submatrix = self.constant_submatrix or self.predictors.build_submatrix(
            self.subterms, self.setting, table, row_count
        )
        if self.offset_setting:
            chunk = chunk._replace(offset=self.offsets.compute_offset(chunk, table, self.offset_setting))
        response = self._compute_mean_derivatives(chunk, submatrix, outcome)
        jacobian = chunk.apply_weights(response.jacobian)

        def multiply_transpose(values: Floats) -> Floats:
            """Compute X'r for the counterfactual X: (outcomes, m, rows) to (outcomes, m, columns)."""
            sums = self.coding.reduce_column_sums(chunk.X.multiply_transpose(flatten_batch_axes(values)))
            if self.subterms:
                sums[:, submatrix.columns] = submatrix.multiply_transpose(flatten_batch_axes(values))
            return sums.reshape(*values.shape[:2], -1)

        def append_auxiliary(gradient: Floats, order: int, direction: Floats | float = 1.0) -> Floats:
            """Append the auxiliary gradient of the mean (order 0) or its slope along −``direction`` (1)."""
            if response.by_group_sd is not None:
                sums = chunk.compute_weighted_sum(response.by_group_sd[order] * direction) * (-1) ** order
                return np.concatenate([gradient, sums[..., None, None]], axis=-1)
            if response.densities is None:
                return gradient
            sums = chunk.compute_weighted_sum(response.densities[order] * direction)
            return np.concatenate([gradient, response.distribute_thresholds(sums)[:, None, 1:]], axis=-1)

        def compute_gradient(direction: Floats) -> Floats:
            gradient = multiply_transpose(chunk.apply_weights(response.multiply_hessian(direction)))
            return append_auxiliary(gradient, 1, -direction)

        values = [chunk.compute_weighted_sum(response.mean)]
        gradients = [append_auxiliary(multiply_transpose(jacobian), 0)]
        jacobian_sum = jacobian.sum(axis=-1)
        # With one linear predictor, the gradients of all linear variables are multiples of one product.
        unit_gradient = (
            compute_gradient(np.ones((1, 1))) if self.linear_columns and len(self.coef) == 1 else None
        )
        weights = np.full(1 + len(self.slopes), chunk.total_weight, float)
        for i, variable in enumerate(self.slopes, 1):
            if (j := self.linear_columns.get(variable.name)) is None:
                derivative = self._differentiate_columns(variable, table, row_count)
                predictor_slope = derivative.multiply_coefficients(self.coef)
                predictor_slope = predictor_slope + self._differentiate_offset(variable, table, row_count)
                gradient = compute_gradient(predictor_slope)
                direct = derivative.multiply_transpose(flatten_batch_axes(jacobian))
                np.add.at(flatten_batch_axes(gradient).T, derivative.columns, direct.T)
                values.append(np.einsum("kmn,mn->k", jacobian, predictor_slope))
                # Rows in which the variable is missing have no slope, and are excluded from the average.
                is_observed = not variable.is_factor and variable.name not in self.setting
                if is_observed and (is_missing := find_missing_mask(table[variable.name])) is not None:
                    weights[i] = chunk.compute_weighted_sum(1.0 - is_missing)
            else:
                coef = self.coef[:, j]
                gradient = compute_gradient(coef[:, None]) if unit_gradient is None else unit_gradient * coef
                gradient[..., j] += jacobian_sum
                values.append(jacobian_sum @ coef)
            gradients.append(gradient)
        return np.array(values), np.array(gradients), np.full(len(values), response.divergent_count), weights

    def _compute_mean_derivatives(
        self, chunk: Chunk, submatrix: Submatrix, outcome: int | None
    ) -> MeanDerivatives:
        model, family = self.model, self.model.metadata.family
        if model.recession is None:
            eta = chunk.compute_predictor(self.unaffected_coef)[0]
            if self.subterms:
                eta += submatrix.multiply_coefficients(self.coef)
            if isinstance(family, Ordinal):
                cut_points = build_cut_points(model.coef[model.coefficient_count :])
                if outcome is not None:
                    return differentiate_ordinal_class(family, cut_points, eta, outcome)
                eta = cut_points[:, None] - eta
                mean, is_divergent = family.evaluate_classes(cut_points, eta).probability, None
            else:
                mean, is_divergent = family.predict(eta), None
        else:
            matrix = self._replace_columns(chunk, submatrix)
            limit = predict_rows(model, matrix, chunk.offset, "response", errors=False)
            assert limit.eta is not None
            mean, eta, is_divergent = limit.values, limit.eta, limit.is_divergent
        divergent_count = 0 if is_divergent is None else int(is_divergent.sum())
        if isinstance(family, Ordinal):
            return differentiate_cumulative_link(mean, compute_densities(family, eta), divergent_count)
        if model.metadata.has_classes:
            return differentiate_softmax(mean, divergent_count, outcome)
        if model.random_intercept:
            return differentiate_marginal_means(model, eta, mean, is_divergent)
        first, second = family.link.derivatives(eta)
        if is_divergent is not None:
            first, second = np.where(is_divergent, 0.0, first), np.where(is_divergent, 0.0, second)
        return MeanDerivatives(
            mean, first[None], lambda direction: (second * direction)[None], divergent_count
        )

    def _replace_columns(self, chunk: Chunk, submatrix: Submatrix) -> ModelMatrix:
        """Return the chunk's model matrix with ``submatrix`` in place of its own columns."""
        if not (width := len(submatrix.columns)):
            return ModelMatrix(chunk.X, self.coding)
        block, coding = submatrix.matrix
        columns = block.multiply_coefficients(coding.expand_coefficients(np.eye(width)))
        sources = np.arange(self.coding.column_count) + width
        sources[submatrix.columns] = np.arange(width)
        joined = StackedBlock(DenseBlock(np.broadcast_to(columns, (width, len(chunk.y))).T.copy()), chunk.X)
        return ModelMatrix(joined, self.coding.prepend_identity(width).select_columns(sources))

    def _differentiate_offset(
        self, variable: Variable, table: Mapping[str, Column], row_count: int
    ) -> Floats | float:
        terms = [term for term in self.offsets.terms.values() if variable.name in list_variables(term)]
        columns = self.predictors.assign_columns(table, self.offset_setting, row_count) if terms else {}
        return sum(
            (differentiate(term, columns, variable.name, table[variable.name])[:, 0] for term in terms), 0.0
        )

    def _differentiate_columns(
        self, variable: Variable, table: Mapping[str, Column], row_count: int
    ) -> Submatrix:
        """Differentiate the model's columns by the product rule. A column occurs once for each summand."""
        predictors, setting = self.predictors, self.setting
        derivatives: dict[str, Floats] = {}
        for name in variable.factors:
            if variable.is_factor:
                derivatives[name] = np.ones(row_count)
            elif (factor := predictors.factors[name]).levels is None:
                columns = {column: table[column] for column in list_variables(factor.expression)}
                fixed = {other: setting[other] for other in factor.variables if other in setting}
                columns = predictors.assign_columns(columns, fixed, row_count)
                derivatives[name] = differentiate(
                    factor.expression, columns, variable.name, table[variable.name]
                )
        subterms: list[Subterm] = []
        summands = []
        for subterm in predictors.get_subterms([variable]):
            for varied in filter(derivatives.__contains__, subterm.factor_names):
                others = (name for name in subterm.factor_names if name != varied)
                values = {
                    name: predictors.evaluate_factor(name, setting, table, row_count) for name in others
                }
                subterms.append(subterm)
                summands.append(subterm.bind_values({**values, varied: derivatives[varied]}))
        return Submatrix.from_subterms(subterms, summands, row_count)
