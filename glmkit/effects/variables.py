"""A model's variables, and the model-matrix columns that result from setting them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple, cast

import numpy as np

from glmkit._typing import Floats
from glmkit.effects.factor_levels import (
    find_binning,
    get_reference,
    invert_levels,
    is_transformed_column,
    is_valid_value,
)
from glmkit.effects.settings import (
    Setting,
    Step,
    Value,
    Variable,
    build_labels,
    format_setting,
    to_float,
    to_list,
    validate_mapping,
)
from glmkit.effects.subterms import Members, Submatrix, Subterm
from glmkit.errors import GlmkitError
from glmkit.formula import FormulaSpec, expression, normalize_term
from glmkit.formula.categories import format_levels
from glmkit.formula.coding import FactorInfo
from glmkit.observations.metadata import ModelMetadata
from glmkit.tables import Column, Labels, as_labels, find_missing_mask, take
from glmkit.tables.columns import Level, find_level_indices, recode
from glmkit.tables.table import format_suggestion


class LevelMapping(NamedTuple):
    """A discrete column's value as a function of the column ``source``."""

    source: str
    values: Mapping[Value, Value]

    @property
    def is_one_to_one(self) -> bool:
        return len(set(self.values.values())) == len(self.values)


type Dependency = LevelMapping | expression.Call  # the call is an affine function of numeric columns


class Predictors:
    """The variables of a model, in formula order. It holds no rows.

    Parameters
    ----------
    metadata : ModelMetadata
    raw_columns : container of str, optional
        The columns to set in their own units; by default, all. Any other column that enters through a
        single numeric factor, such as ``log(x)``, is replaced by that factor.
    dependencies : mapping, optional
        Columns that are functions of others. Setting a source sets them too. Only a many-to-one
        `LevelMapping` leaves the column a variable of its own.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        raw_columns: Container[str] | None = None,
        dependencies: Mapping[str, Dependency] | None = None,
    ) -> None:
        self.metadata, self.dependencies, spec = metadata, dependencies or {}, metadata.spec
        self._raw_columns = raw_columns
        layout: Iterable[Members]
        if spec is None:
            names = [name for j, name in enumerate(metadata.column_names) if j != metadata.intercept]
            factors = {name: FactorInfo(expression.Variable(name), (name,), None) for name in names}
            layout = [((name, None),) if name in factors else () for name in metadata.column_names]
        else:
            factors, layout = spec.factors, spec.layout.subterms
        mappings = {name: d for name, d in self.dependencies.items() if isinstance(d, LevelMapping)}
        self._recodings = {name: mapping for name, mapping in mappings.items() if mapping.is_one_to_one}
        self._coarsenings = {name: mapping for name, mapping in mappings.items() if not mapping.is_one_to_one}
        self._definitions = {
            name: d for name, d in self.dependencies.items() if isinstance(d, expression.Call)
        }
        sources = {name: dependency.source for name, dependency in self._recodings.items()}
        self._fitted_factors, self.factors = factors, {}
        for name, factor in factors.items():
            call = _substitute_columns(factor.expression, self._definitions)
            columns = {sources.get(column, column): None for column in expression.list_variables(call)}
            self.factors[name] = factor._replace(expression=call, variables=tuple(columns))
        self._factors_by_column: dict[str, list[str]] = defaultdict(list)
        for name, factor in self.factors.items():
            for column in factor.variables:
                self._factors_by_column[column].append(name)
        self.subterms: list[Subterm] = []
        self._subterms_by_factor: dict[str, list[Subterm]] = defaultdict(list)
        start = 0
        for members in layout:
            width = prod(self.factors[name].width if c is None else c.shape[1] for name, c in members)
            self.subterms.append(Subterm(members, range(start, start + width)))
            for name, _ in members:
                self._subterms_by_factor[name].append(self.subterms[-1])
            start += width
        self.variables = {v.name: v for v in self._build_variables(raw_columns) if self.get_subterms([v])}
        self._variables_by_factor: dict[str, list[str]] = defaultdict(list)
        for variable in self.variables.values():
            for name in variable.factors:
                self._variables_by_factor[name].append(variable.name)

    def replace_spec(self, spec: FormulaSpec) -> Predictors:
        """Return the predictors of other terms in the same variables."""
        metadata = replace(self.metadata, spec=spec, column_names=spec.layout.column_names)
        return Predictors(metadata, self._raw_columns, self.dependencies)

    def list_spanned_terms(self) -> set[frozenset[str]]:
        """List the terms by their factors. A factor with a column for every level also spans its omission."""
        terms = set()
        for members, _ in self.subterms:
            choices = [
                [(), (n,)] if c is not None and c.shape[0] == c.shape[1] else [(n,)] for n, c in members
            ]
            terms |= {frozenset(sum(choice, ())) for choice in product(*choices)}
        return terms

    def _build_variables(self, raw_columns: Container[str] | None) -> Iterator[Variable]:
        for column, (name, *_) in self._factors_by_column.items():
            factor = self.factors[name]
            is_only_factor = all(len(self._factors_by_column[other]) == 1 for other in factor.variables)
            is_raw = raw_columns is None or any(other in raw_columns for other in factor.variables)
            keeps_name = is_transformed_column(factor.expression)
            if is_only_factor and factor.levels and (keeps_name or raw_columns is None or not is_raw):
                binning = find_binning(self.metadata, column, factor) if keeps_name else None
                yield Variable(
                    column if keeps_name else name,
                    (name,),
                    True,
                    factor.levels,
                    get_reference(factor),
                    binning,
                )
            elif is_only_factor and isinstance(factor.expression, expression.Variable):
                yield Variable(column, (name,), True)
            elif is_only_factor and factor.width == 1 and not is_raw:
                yield Variable(name, (name,), True)
            else:
                yield self.build_column_variable(column)

    def build_column_variable(self, column: str) -> Variable:
        """Return a data column as a variable. Its levels are its labels, or those of its factor."""
        assert self.metadata.spec
        labels, names = self.metadata.spec.variables[column], tuple(self._factors_by_column[column])
        for factor in map(self.factors.__getitem__, names):
            values = invert_levels(factor, factor.levels or ())
            is_own_factor = expression.list_variables(factor.expression) == (column,)
            if is_own_factor and values and all(is_valid_value(labels, value) for value in values):
                reference = (invert_levels(factor, (get_reference(factor),)) or values)[0]
                return Variable(column, names, False, values, reference)
        return Variable(column, names, False, labels, labels[0] if labels else None)

    def get_column_value(self, name: str, value: Value) -> Value:
        """Return the data value that a setting stands for, or None if it is an interval of values."""
        variable, spec = self.variables.get(name), self.metadata.spec
        if not (spec and variable and variable.is_factor and variable.levels):
            return None if isinstance(value, Step) else value
        values = invert_levels(self.factors[variable.factors[0]], (value,))
        return values[0] if len(values) == 1 and is_valid_value(spec.variables.get(name), values[0]) else None

    def _find_variable(self, name: object) -> Variable | None:
        for spelling in (name, normalize_term(name)) if isinstance(name, str) else ():
            if spelling in self.variables:
                return self.variables[spelling]
            for owner in self._variables_by_factor.get(spelling, ()):
                if self.variables[owner].is_factor:
                    return self.variables[owner]
        return None

    def __contains__(self, name: object) -> bool:
        return self._find_variable(name) is not None

    def __getitem__(self, name: str) -> Variable:
        """Look up a variable by its name, or by the name of its only factor, under any spacing."""
        if variable := self._find_variable(name):
            return variable
        if dependency := self.dependencies.get(name):
            sources = " and ".join(
                [dependency.source]
                if isinstance(dependency, LevelMapping)
                else expression.list_variables(dependency)
            )
            raise GlmkitError(
                f"{name} is a function of {sources} in the fitted rows, so it cannot vary separately. "
                "Request fewer of these variables at a time."
            )
        known = [*self.variables, *(c for v in self.factors.values() for c in v.variables if c != name)]
        hint = (
            format_suggestion(str(name), known)
            or f" Its variables are {format_levels(list(self.variables))}."
        )
        raise GlmkitError(f"The model has no variable {name!r}.{hint}")

    def select_variables(self, names: str | Iterable[str] | None) -> list[Variable]:
        """Return the named variables; by default, all."""
        return [self[name] for name in (self.variables if names is None else to_list(names))]

    def validate_setting(self, at: Setting | None) -> dict[str, Value]:
        """Validate the names and values of the option ``at``."""
        items = validate_mapping(at, "at", "{'age': 30}").items()
        return {self[name].name: self[name].validate_value(value) for name, value in items}

    def get_subterms(self, variables: Iterable[Variable]) -> list[Subterm]:
        """Return the subterms that depend on any of ``variables``, in column order."""
        names = [name for variable in variables for name in variable.factors]
        by_start = {s.columns.start: s for name in names for s in self._subterms_by_factor[name] if s.columns}
        return [by_start[start] for start in sorted(by_start)]

    def get_variable_names(self, factors: Iterable[str]) -> list[str]:
        """Return the names of the variables that ``factors`` depend on."""
        return list({variable: None for name in factors for variable in self._variables_by_factor[name]})

    def get_affected_variables(self, variable: Variable) -> list[Variable]:
        """Return ``variable``, and the variables that are functions of it."""
        names = [name for name, mapping in self._coarsenings.items() if mapping.source == variable.name]
        return [variable, *(self.variables[name] for name in names if name in self.variables)]

    def complete_setting(self, setting: Setting) -> dict[str, Value]:
        """Add to ``setting`` the variables whose values it determines."""
        implied = {}
        for name, (source, values) in self._coarsenings.items():
            if (
                name in self.variables
                and (key := self.get_column_value(source, setting.get(source))) in values
            ):
                levels = {self.get_column_value(name, level): level for level in self[name].levels or ()}
                implied[name] = levels.get(values[key], values[key])
        return {**implied, **setting}

    def get_moderators(self, variable: Variable) -> list[Variable]:
        """Return the other variables on which the effect of ``variable`` on η depends."""
        affected = self.get_affected_variables(variable)
        names = self.get_variable_names(name for s in self.get_subterms(affected) for name in s.factor_names)
        return [self.variables[name] for name in names if self.variables[name] not in affected]

    def build_row(self, variable: Variable, setting: Setting) -> Floats:
        """Build the model-matrix row at ``setting``, with zeros where ``variable`` has no effect."""
        subterms = self.get_subterms(self.get_affected_variables(variable))
        submatrix = self.build_submatrix(subterms, self.complete_setting(setting), {}, 1)
        row = np.zeros(len(self.metadata.column_names))
        row[submatrix.columns] = submatrix.multiply_transpose(np.ones((1, 1)))[0]
        return row

    def build_submatrix(
        self, subterms: list[Subterm], setting: Setting, table: Mapping[str, Column], row_count: int
    ) -> Submatrix:
        """Build the columns of ``subterms`` for the rows of ``table``, with ``setting`` applied."""
        names = {name for subterm in subterms for name in subterm.factor_names}
        values = {name: self.evaluate_factor(name, setting, table, row_count) for name in names}
        return Submatrix.from_subterms(subterms, [s.bind_values(values) for s in subterms], row_count)

    def evaluate_factor(
        self, name: str, setting: Setting, table: Mapping[str, Column], row_count: int
    ) -> Column:
        """Evaluate the factor ``name`` for the rows of ``table``, with ``setting`` applied."""
        factor = self.factors[name]
        fixed = {v: setting[v] for v in self._variables_by_factor[name] if v in setting}
        if fixed and self.variables[first := next(iter(fixed))].is_factor:
            if factor.levels is None:
                return np.full(row_count, to_float(fixed[first]))
            return Labels(np.full(row_count, factor.levels.index(fixed[first]), np.int32), factor.levels)
        if row_count > 1 and len(fixed) == len(factor.variables):  # constant over rows
            return take(self.evaluate_factor(name, setting, {}, 1), np.zeros(row_count, np.intp))
        columns = self.assign_columns(table, fixed, row_count)
        has_sources = columns.keys() >= set(expression.list_variables(factor.expression))
        value: Column = expression.evaluate(
            (factor if has_sources else self._fitted_factors[name]).expression, columns
        )
        if factor.levels is not None:
            value = recode_column(value, factor.levels)
        if fixed and not (value.codes >= 0 if isinstance(value, Labels) else np.isfinite(value)).all():
            for column in factor.variables:
                if column not in setting and find_missing_mask(table[column]) is not None:
                    raise GlmkitError(
                        f"{name} has no value at {format_setting(fixed)} in rows that lack {column}. Give it "
                        f"one with at={{{column!r}: ...}}, or ask about other variables."
                    )
            raise GlmkitError(
                f"{name} is undefined or a new level at {format_setting(fixed)}. Choose another value."
            )
        return value

    def assign_columns(
        self, table: Mapping[str, Column], setting: Setting, row_count: int
    ) -> dict[str, Column]:
        """Copy ``table``, with constants in the columns of ``setting`` and in their recodings."""
        levels = self.metadata.spec.variables if self.metadata.spec else {}
        implied = {
            name: d.values[setting[d.source]] for name, d in self._recodings.items() if d.source in setting
        }
        values = {**implied, **setting}
        return {**table, **{name: _fill_column(v, levels.get(name), row_count) for name, v in values.items()}}


def recode_column(column: Column, levels: tuple[Value, ...]) -> Labels:
    """Code ``column`` by ``levels``. Other values become missing."""
    labels = column if isinstance(column, Labels) else as_labels(column)
    return recode(labels.codes, find_level_indices(labels.levels, levels), cast(Sequence[Level], levels))


def find_basis_columns(metadata: ModelMetadata) -> list[int]:
    """Return the columns of spline and polynomial bases, whose single coefficients are not effects."""
    predictors = Predictors(metadata)
    bases = {
        name
        for name, factor in predictors.factors.items()
        if factor.width > 1 and getattr(factor.expression, "function", None) != "cbind"
    }
    return [j for s in predictors.subterms if not bases.isdisjoint(s.factor_names) for j in s.columns]


def _substitute_columns(
    call: expression.Expression, definitions: Mapping[str, expression.Call]
) -> expression.Expression:
    """Replace the columns in ``definitions`` with their expressions."""
    if not isinstance(call, expression.Call):
        return definitions.get(call.name, call) if isinstance(call, expression.Variable) else call
    args = tuple(_substitute_columns(arg, definitions) for arg in call.args)
    return expression.Call(
        call.function, args, {k: _substitute_columns(v, definitions) for k, v in call.keywords.items()}
    )


def _fill_column(value: Value, levels: tuple[Value, ...] | None, row_count: int) -> Column:
    if levels is None:
        return np.full(row_count, to_float(value))
    levels = levels if value in levels else (value,)  # a pickled spec withholds levels that it does not code
    return build_labels(np.full(row_count, levels.index(value), np.int32), levels)
