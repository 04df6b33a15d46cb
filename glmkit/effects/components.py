"""The anchored ANOVA decomposition of a linear predictor, as contrasts of its coefficients.

Each subterm is evaluated on a grid with one axis per variable, and differenced along every axis. A continuous
variable gets an axis only if its factors may be linearly dependent. Otherwise each of its factors gets an
axis of unit vectors, which is exact and needs no rows.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod

import numpy as np
from scipy import linalg

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.effects.nested_terms import find_nested_terms
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Value, Variable
from glmkit.effects.subterms import Subterm
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula.expression import list_variables
from glmkit.separation.recession import Directions
from glmkit.tables import Column, Labels

_RELATIVE_TOLERANCE = 1e-12
_MAX_JOINT_GRID_SIZE = 5000  # points at which one factor of several variables is evaluated

type Axis = tuple[str, bool]  # a name, and whether it is a variable's (True) or a factor's (False)
type Support = Mapping[str, Sequence[Value]]  # the points of each variable's axis; the first is the anchor


def decompose_predictor(observed: ObservedValues) -> tuple[dict[tuple[str, ...], Floats], set[str]]:
    """Return each component's contrasts by its variables, and the variables whose components are unreliable.

    Those are the variables whose factors may be linearly dependent and could not be evaluated. The model's
    columns are preceded by one for each alias of `find_nested_terms`, whose coefficient is arbitrary.
    """
    ambiguous, model_column_count = (
        _find_ambiguous_variables(observed.predictors),
        len(observed.predictors.metadata.column_names),
    )
    predictors, aliases = find_nested_terms(observed)
    if len(aliases):
        observed = ObservedValues(observed.fit, predictors)
        ambiguous |= _find_ambiguous_variables(predictors)
    support: dict[str, Sequence[Value]] = {}
    for name, variable in predictors.variables.items():
        if not variable.is_factor and (variable.levels or (name in ambiguous and observed.has_variables)):
            support[name] = observed.get_levels(variable) or _select_spanning_values(observed, variable)
    grids = {
        name: grid for name in predictors.factors if (grid := _evaluate_on_grid(predictors, name, support))
    }

    blocks: dict[tuple[Axis, ...], Floats] = {}
    column_count = len(predictors.metadata.column_names)
    for subterm in predictors.subterms:
        axes, differences = _difference_subterm(predictors, subterm, grids)
        for is_varied in product((False, True), repeat=len(axes)):
            block = differences[tuple(slice(1, None) if flag else 0 for flag in is_varied)]
            if any(is_varied) and block.any():
                key = tuple(axis for axis, flag in zip(axes, is_varied) if flag)
                block = block.reshape(-1, len(subterm.columns))
                blocks.setdefault(key, np.zeros((len(block), column_count)))[:, subterm.columns] = block

    components = defaultdict(list)
    for key, block in blocks.items():
        names = {
            v
            for name, is_variable in key
            for v in ([name] if is_variable else predictors.get_variable_names([name]))
        }
        changes = Directions(aliases, 1e-8 * np.abs(aliases)).project_contrasts(block)
        if (block := np.hstack([changes, block[:, :model_column_count]])).any():
            components[tuple(name for name in predictors.variables if name in names)].append(block)
    evaluated = {
        name for name, v in predictors.variables.items() if all(factor in grids for factor in v.factors)
    }
    unresolved = {
        name
        for name in ambiguous - evaluated
        if not (observed.has_variables and predictors.variables[name].is_factor)
    }
    return {names: np.vstack(components[names]) for names in sorted(components, key=len)}, unresolved


def _find_ambiguous_variables(predictors: Predictors) -> set[str]:
    """Find the variables whose numeric factors may span a term that the formula omits.

    That is possible in a factor of several variables, and where several numeric columns multiply an omitted
    term: their sum may be constant, as in ``s:x + I(1 - s):x``.
    """
    terms = predictors.list_spanned_terms()
    multipliers: dict[frozenset[str], list[str]] = defaultdict(list)
    for term in terms:
        for name in term:
            if predictors.factors[name].levels is None and term - {name} not in terms:
                multipliers[term - {name}] += (
                    predictors.get_variable_names([name]) * predictors.factors[name].width
                )
    ambiguous = {
        v
        for name in predictors.factors
        if len(names := predictors.get_variable_names([name])) > 1
        for v in names
    }
    for term, names in multipliers.items():
        ambiguous |= {
            name for name, count in Counter(names).items() if count > 1 or (term and len(names) > 1)
        }
    return ambiguous


def _select_spanning_values(observed: ObservedValues, variable: Variable) -> list[Value]:
    """Select values at which the variable's factors have the rank that they have in all rows."""
    predictors = observed.predictors

    def select_pivot_rows(matrix: Floats) -> Floats:
        scaled = matrix / np.maximum(np.abs(matrix).max(axis=0, initial=0.0), np.finfo(float).tiny)
        return matrix[linalg.qr(scaled.T, mode="r", pivoting=True)[1][: matrix.shape[1]]]

    def select_chunk_rows(chunk: Chunk, table: Mapping[str, Column]) -> Floats:
        factors = [predictors.evaluate_factor(name, {}, table, len(chunk.y)) for name in variable.factors]
        columns = [np.eye(len(f.levels))[f.codes] if isinstance(f, Labels) else f for f in factors]
        matrix = np.column_stack([np.asarray(table[variable.name]), np.ones(len(chunk.y)), *columns])
        return select_pivot_rows(matrix[~np.isnan(matrix[:, 0])])

    names = {
        column for name in variable.factors for column in list_variables(predictors.factors[name].expression)
    }
    rows = np.vstack(observed.fit.observations.map_table(names | {variable.name}, select_chunk_rows))
    # The pivots are extreme values, at which a function of several variables could appear additive.
    quartiles = observed.compute_quartiles(variable, "at=")
    return list(dict.fromkeys([*select_pivot_rows(rows)[:, 0].tolist(), *quartiles]))


def _evaluate_on_grid(
    predictors: Predictors, factor: str, support: Support
) -> tuple[list[str], Floats] | None:
    """Return a factor's variables, and its values or codes on their grid; None if it cannot be evaluated."""
    names = predictors.get_variable_names([factor])
    if not names or not support.keys() >= set(names):
        return None
    shape = [len(support[name]) for name in names]
    if len(names) > 1 and prod(shape) > _MAX_JOINT_GRID_SIZE:
        return None
    try:
        points = product(*(support[name] for name in names))
        values = [predictors.evaluate_factor(factor, dict(zip(names, point)), {}, 1) for point in points]
    except GlmkitError:  # undefined at a combination of values that no row has
        return None
    grid = np.array([value.codes if isinstance(value, Labels) else value for value in values], float)
    return names, grid.reshape(*shape, -1)


def _difference_subterm(
    predictors: Predictors, subterm: Subterm, grids: Mapping[str, tuple[list[str], Floats]]
) -> tuple[list[Axis], Floats]:
    """Return a subterm's axes, and its columns differenced from index 0 along each, with columns last."""
    members = []
    for name, contrast in subterm.members:
        if name in grids:
            names, values = grids[name]
            values = values if contrast is None else contrast[values[..., 0].astype(np.intp)]
            members.append(([(variable, True) for variable in names], values))
        else:
            width = predictors.factors[name].width
            members.append(([(name, False)], np.eye(width + 1, width, -1) if contrast is None else contrast))
    axes = sorted({axis for member_axes, _ in members for axis in member_axes})
    tensor = np.ones([1] * (len(axes) + 1))
    for member_axes, values in members:
        order = [member_axes.index(axis) for axis in sorted(member_axes)]
        missing_axes = [i for i, axis in enumerate(axes) if axis not in member_axes]
        tensor = np.expand_dims(values.transpose(*order, -1), missing_axes)[..., None] * tensor[..., None, :]
        tensor = tensor.reshape(*tensor.shape[:-2], -1)
    tolerance = _RELATIVE_TOLERANCE * np.abs(tensor).max(axis=tuple(range(len(axes))))
    for i in range(len(axes)):
        view = np.moveaxis(tensor, i, 0)
        view[1:] -= view[0]
    return axes, np.where(np.abs(tensor) > tolerance, tensor, 0.0)
