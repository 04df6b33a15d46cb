"""Comparisons of a variable's values, as contrasts of the coefficients, and inference on those contrasts."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from math import isfinite
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.effects.dependencies import find_dependencies
from glmkit.effects.observed_values import GridOption, ObservedValues
from glmkit.effects.settings import (
    Setting,
    Value,
    Variable,
    format_contrast,
    format_value,
    to_float,
    to_list,
    validate_mapping,
)
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.inference.exact import EXACT_METHODS, evaluate_exact_contrasts
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha

_RELATIVE_TOLERANCE = 1e-13

type ComparisonKind = Literal["level", "step", "range"]  # a "step" is an increment of a linear variable


class Comparison(NamedTuple):
    """A variable at ``new`` against ``old``, with its moderators set to ``at``."""

    variable: Variable
    new: Value
    old: Value
    at: Setting
    kind: ComparisonKind

    @property
    def label(self) -> str:
        return f"per {format_value(self.new)}" if self.kind == "step" else format_contrast(self.new, self.old)


class EffectQuery:
    """A validated request for effects by variable. The options are those of `odds_ratios`."""

    def __init__(
        self,
        fit: BaseFit,
        variables: str | Iterable[str] | None = None,
        per: Mapping[str, float] | None = None,
        between: Mapping[str, object] | None = None,
        by: GridOption = None,
        at: Setting | None = None,
    ) -> None:
        per, at = validate_mapping(per, "per", "{'age': 10}"), validate_mapping(at, "at", "{'age': 30}")
        between = validate_mapping(between, "between", "{'age': (20, 30)}")
        requested, fixed = {*to_list(variables), *per, *between}, {*to_list(by), *at}
        self.named = requested | fixed
        dependencies = find_dependencies(fit, requested, fixed)
        self.predictors = predictors = Predictors(fit.model.metadata, self.named, dependencies)
        self.observed = ObservedValues(fit, predictors)
        self.per = {predictors[name].name: validate_increment(name, value) for name, value in per.items()}
        self.between = {predictors[k].name: validate_pair(predictors[k], pair) for k, pair in between.items()}
        self.by, self.at = self.observed.build_grid(by), predictors.validate_setting(at)
        for first, second in (("per", "between"), ("by", "at")):
            if both := getattr(self, first).keys() & getattr(self, second).keys():
                raise GlmkitError(f"{min(both)} is in both {first}= and {second}=. Keep one of them.")
        for name in self.per:
            if predictors[name].levels is not None:
                raise GlmkitError(f"{name} is categorical, so it has no units. Leave it out of per=.")
        self.variables = predictors.select_variables(variables)
        for name in self.by:
            if not predictors.get_moderators(predictors[name]):
                raise GlmkitError(
                    f"Nothing in the model interacts with {name}, so every effect is the same at all of its "
                    f"values. Add an interaction, such as x * {name}, or leave out by=."
                )

    def build_comparisons(self, variable: Variable, all_pairs: bool = False) -> list[Comparison]:
        """Build the comparisons of ``variable`` in each stratum, with one for the reference level."""
        strata, (pairs, kind) = self.build_strata(variable), self._choose_pairs(variable, all_pairs)
        comparisons = [Comparison(variable, new, old, at, kind) for at in strata for new, old in pairs]
        if not self.predictors.get_moderators(variable) and kind != "range":
            return comparisons
        contrasts = build_contrasts(self.predictors, comparisons)
        is_explicit = variable.name in self.between or variable.name in self.per
        if kind == "range" and not is_explicit and not contrasts.any():  # constant between the quartiles
            old, new = self.observed.compute_range(variable)
            comparisons = [comparison._replace(new=new, old=old) for comparison in comparisons]
            contrasts = build_contrasts(self.predictors, comparisons)

        # A contrast that the model fixes at zero is not an estimate. A non-estimable one is reported as such.
        model = self.observed.fit.model
        is_estimable = model.is_estimable(np.tile(contrasts, model.shape[0]))
        in_observed_stratum, in_observed_cells = self._find_observed(comparisons)
        is_informative = contrasts.any(axis=1) & in_observed_stratum & (in_observed_cells | ~is_estimable)
        if not is_informative.any():
            return comparisons
        is_reference = np.array([new == old for new, old in pairs])
        by_stratum = is_informative.reshape(len(strata), -1)
        is_reported = by_stratum | (by_stratum.any(axis=1, keepdims=True) & (is_reference | all_pairs))
        return [comparison for comparison, flag in zip(comparisons, is_reported.ravel()) if flag]

    def _choose_pairs(
        self, variable: Variable, all_pairs: bool
    ) -> tuple[list[tuple[Value, Value]], ComparisonKind]:
        """Return the (new, old) values to compare, and the kind of comparison."""
        name = variable.name
        if name in self.between:
            old, new = self.between[name]
            return ([(old, old), (new, old)], "level") if variable.levels else ([(new, old)], "range")
        if name not in self.per and (levels := self.observed.get_levels(variable)):
            if all_pairs:
                return [(new, old) for old, new in combinations(levels, 2)], "level"
            return [(level, self.observed.get_reference(variable)) for level in levels], "level"
        if variable.is_linear:
            return [(self.per.get(name, 1.0), 0.0)], "step"
        if name in self.per:
            start = self.at[name] if name in self.at else self.observed.compute_mean(variable)
            return [(to_float(start) + self.per[name], start)], "range"
        quartiles = self.observed.compute_quartiles(variable, f"between={{{name!r}: (from, to)}}")
        return [(quartiles[-1], quartiles[0])], "range"

    def build_strata(self, variable: Variable) -> list[Setting]:
        """Cross the moderators' values: those in ``at`` or ``by``, else the levels, else the mean."""
        grid: dict[str, Sequence[Value]] = {}
        for other in self.predictors.get_moderators(variable):
            values = [self.at[other.name]] if other.name in self.at else self.by.get(other.name)
            grid[other.name] = (
                values or self.observed.get_levels(other) or [self.observed.compute_mean(other)]
            )
        return [dict(zip(grid, values)) for values in product(*grid.values())]

    def _find_observed(self, comparisons: Sequence[Comparison]) -> tuple[Bools, Bools]:
        """Return which comparisons have fitted rows in their stratum, and which at both of their levels."""
        observed, variable = self.observed, comparisons[0].variable
        settings = [{**c.at, variable.name: value} for c in comparisons for value in (c.new, c.old)]
        indices: dict[Variable, list[int]] = {}
        for other in (*self.predictors.get_moderators(variable), variable) if observed.has_variables else ():
            positions = {level: i for i, level in enumerate(observed.get_levels(other) or ())}
            is_explicit = other.name in self.at if other is not variable else comparisons[0].kind != "level"
            if not is_explicit and all(setting[other.name] in positions for setting in settings):
                indices[other] = [positions[setting[other.name]] for setting in settings]

        def have_rows(variables: list[Variable]) -> Bools:
            if len(variables) < 2:
                return np.ones(len(comparisons), bool)
            counts = observed.count_rows(variables)[tuple(indices[v] for v in variables)]
            return np.asarray(counts.reshape(-1, 2).all(axis=1))

        return have_rows([other for other in indices if other is not variable]), have_rows(list(indices))


def build_contrasts(predictors: Predictors, comparisons: Iterable[Comparison]) -> Floats:
    """Express each comparison as a contrast of one linear predictor's coefficients."""

    @cache
    def build_row(name: str, *setting: tuple[str, Value]) -> Floats:
        return predictors.build_row(predictors.variables[name], dict(setting))

    rows = [
        build_row(c.variable.name, *c.at.items(), (c.variable.name, value))
        for c in comparisons
        for value in (c.new, c.old)
    ]
    new, old = np.reshape(rows, (len(rows) // 2, 2, len(predictors.metadata.column_names))).transpose(1, 0, 2)
    # Without the tolerance, rounding error could make a contrast depend on an infinite coefficient.
    return np.where(np.abs(new - old) <= _RELATIVE_TOLERANCE * np.abs(old), 0.0, new - old)


class ContrastResults(NamedTuple):
    """Results on the link scale, ordered by class and then by contrast."""

    estimate: Floats
    low: Floats
    high: Floats
    p_value: Floats
    estimable: Bools


def evaluate_contrasts(fit: BaseFit, contrasts: Floats, alpha: float, method: str | None) -> ContrastResults:
    """Estimate and test ``contrasts`` in each linear predictor."""
    if method in EXACT_METHODS:
        estimable = fit.model.is_estimable(np.kron(np.eye(fit.model.shape[0]), contrasts))
        exact = evaluate_exact_contrasts(fit, contrasts * estimable[: len(contrasts), None], alpha, method)
        return ContrastResults._make([*np.where(estimable, exact, np.nan), estimable])
    model, method = fit.model, fit.resolve_interval_method(method)
    contrasts = np.kron(np.eye(model.shape[0]), contrasts)
    estimable, working = model.is_estimable(contrasts), model.to_working_contrasts(contrasts)
    df = model.compute_df(working)
    critical = model.compute_critical_values(check_alpha(alpha), df)
    values, errors = (np.where(estimable, x, np.nan) for x in model.estimate_contrasts(working))
    with np.errstate(all="ignore"):
        bounds, statistics = values[:, None] + (critical * errors)[:, None] * [-1.0, 1.0], values / errors
    if method == "profile":
        sizes = np.count_nonzero(contrasts, axis=1) * estimable
        if (is_single := sizes == 1).any():  # multiples of one coefficient, whose profile is cached and saved
            indices, multiples = np.nonzero(contrasts[is_single])[1], contrasts[is_single].sum(axis=1)
            bounds[is_single] = scale_bounds(fit.compute_bounds(alpha, method)[indices], multiples)
            statistics[is_single] = fit.compute_test_statistics(method)[indices]
        if (is_mixed := sizes > 1).any() and model.dispersion > 0:
            bounds[is_mixed] = fit.compute_contrast_bounds(working[is_mixed], alpha)
            statistics[is_mixed] = fit.compute_contrast_statistics(working[is_mixed]) ** 0.5
    return ContrastResults(
        values, bounds[:, 0], bounds[:, 1], model.compute_p_values(statistics, df), estimable
    )


def scale_bounds(bounds: Floats, multiples: Floats) -> Floats:
    """Multiply intervals by ``multiples``, swapping the bounds where those are negative."""
    return np.where(multiples[:, None] < 0, bounds[:, ::-1], bounds) * multiples[:, None]


def validate_pair(variable: Variable, pair: object) -> tuple[Value, Value]:
    """Validate one entry of the option ``between``."""
    values = [variable.validate_value(value) for value in to_list(pair)]
    if len(values) != 2 or values[0] == values[1]:
        raise GlmkitError(f"between takes two different values of {variable.name}, (from, to), not {pair!r}.")
    return values[0], values[1]


def validate_increment(name: str, increment: object) -> float:
    """Validate one entry of the option ``per``."""
    if not isinstance(increment, Real) or not isfinite(increment) or increment == 0:
        raise GlmkitError(
            f"per gives {name} the increment {increment!r}. Give a finite number other than zero."
        )
    return float(increment)
