"""Columns that are functions of others in the fitted rows, as ``female`` is of ``male``.

Setting one without the other describes impossible rows, so a dependent column follows its sources.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Step, Variable
from glmkit.effects.variables import Dependency, LevelMapping, Predictors
from glmkit.formula import expression
from glmkit.model.base_fit import BaseFit
from glmkit.tables import Column

_RELATIVE_TOLERANCE = 1e-11


def find_dependencies(
    fit: BaseFit, requested: Collection[str], fixed: Collection[str]
) -> dict[str, Dependency]:
    """Find the model's dependent columns, except those that make its coefficients aliased.

    Parameters
    ----------
    fit : BaseFit
    requested : collection of str
        Variables whose effects are requested, which are preferred as sources.
    fixed : collection of str
        Variables that the user sets explicitly, which therefore follow no other.
    """
    metadata, predictors = fit.model.metadata, Predictors(fit.model.metadata)
    observed = ObservedValues(fit, predictors)
    if metadata.spec is None or not observed.has_variables:
        return {}
    # Beside an intercept, a dependency between main effects is aliasing, which is reported as such.
    terms = [predictors.get_variable_names(subterm.factor_names) for subterm in predictors.subterms]
    main_effects = {names[0] for names in terms if len(names) == 1 and () in metadata.spec.term_factors}
    if main_effects == predictors.variables.keys():
        return {}
    requested, fixed = (
        {predictors[n].name for n in names if n in predictors} for names in (requested, fixed)
    )
    names = [name for name in predictors.variables if name in metadata.spec.variables]
    names.sort(key=lambda name: (name not in fixed, name not in requested, name not in main_effects))
    columns = list(map(predictors.build_column_variable, names))
    mappings = _find_level_mappings(observed, columns, fixed, main_effects)
    recoded = {name for name, mapping in mappings.items() if mapping.is_one_to_one}
    numeric = [
        column
        for column in columns
        if column.name not in recoded
        and not column.levels
        and not any(predictors.factors[f].levels for f in column.factors)
    ]
    sources = {mapping.source for mapping in mappings.values()}
    return {**mappings, **_find_affine_functions(observed, numeric, {*fixed, *sources})}


def _find_level_mappings(
    observed: ObservedValues, columns: Sequence[Variable], fixed: Collection[str], main_effects: set[str]
) -> dict[str, LevelMapping]:
    """Find the discrete columns that one other column determines."""
    levels = {
        v.name: values
        for v in columns
        if (values := observed.get_levels(v)) and not isinstance(values[0], Step)
    }
    discrete = sorted((v for v in columns if v.name in levels), key=lambda v: -len(levels[v.name]))
    marginal_counts = {v.name: sorted(observed.count_rows([v])) for v in discrete}
    mappings: dict[str, LevelMapping] = {}
    for source, target in combinations(discrete, 2):
        names = {source.name, target.name}
        if target.name in fixed or names <= main_effects or not names.isdisjoint(mappings):
            continue
        # A one-to-one function preserves the level counts, which saves a pass for most pairs.
        source_counts, target_counts = marginal_counts[source.name], marginal_counts[target.name]
        if len(source_counts) == len(target_counts) and source_counts != target_counts:
            continue
        counts = observed.count_rows([source, target])
        is_complete = abs(counts.sum() - observed.fit.observations.dataset.row_count) < 1e-3
        is_function = (np.count_nonzero(counts, axis=1) == 1).all() and counts.any(axis=0).all()
        if is_complete and is_function and not _are_aliased(observed, [source, target]):
            images = [levels[target.name][j] for j in counts.argmax(axis=1)]
            mappings[target.name] = LevelMapping(source.name, dict(zip(levels[source.name], images)))
    return mappings


def _find_affine_functions(
    observed: ObservedValues, columns: Sequence[Variable], excluded: Collection[str]
) -> dict[str, expression.Call]:
    """Find numeric columns that are affine functions of earlier ones, like the last of a set of dummies."""
    names = [column.name for column in columns]
    if (
        not 2 <= len(names) < observed.fit.observations.dataset.row_count - 1
    ):  # else relations arise by chance
        return {}

    def factorize_chunk(chunk: Chunk, table: Mapping[str, Column]) -> Floats:
        matrix = np.column_stack([np.ones(len(chunk.y)), *(np.asarray(table[name]) for name in names)])
        # A missing value becomes a quasi-random one, which satisfies no linear relation.
        is_missing = np.isnan(matrix)
        matrix[is_missing] = np.sin(np.flatnonzero(is_missing) + 1.0)
        return np.asarray(np.linalg.qr(matrix, mode="r"))

    triangle = np.linalg.qr(np.vstack(observed.fit.observations.map_table(names, factorize_chunk)), mode="r")
    norms = np.maximum(np.linalg.norm(triangle, axis=0), np.finfo(float).tiny)
    triangle, independent, functions = triangle / norms, [0], {}
    for j, target in enumerate(columns, 1):
        if abs(triangle[j, j]) > _RELATIVE_TOLERANCE:  # a lower bound on the residual
            independent.append(j)
            continue
        solution = np.linalg.lstsq(triangle[:, independent], triangle[:, j])[0]
        if np.linalg.norm(triangle[:, independent] @ solution - triangle[:, j]) > _RELATIVE_TOLERANCE:
            independent.append(j)
            continue
        weights = (
            np.where(np.abs(solution) > _RELATIVE_TOLERANCE, solution, 0.0) * norms[j] / norms[independent]
        )
        weights = [float(f"{weight:.12g}") for weight in weights]  # keeps indicators exactly 0 or 1
        terms = {columns[i - 1]: weight for i, weight in zip(independent[1:], weights[1:]) if weight}
        if terms and target.name not in excluded and not _are_aliased(observed, [target, *terms]):
            products = (
                expression.Call("*", (expression.Constant(weight), expression.Variable(source.name)), {})
                for source, weight in terms.items()
            )
            functions[target.name] = expression.Call("+", (expression.Constant(weights[0]), *products), {})
    return functions


def _are_aliased(observed: ObservedValues, variables: Sequence[Variable]) -> bool:
    """Return whether one linear dependence among the model's columns involves all of ``variables``."""
    columns = [[j for s in observed.predictors.get_subterms([v]) for j in s.columns] for v in variables]
    return any(all(alias[indices].any() for indices in columns) for alias in observed.fit.model.basis.aliases)
