"""The model matrix columns of each term. patsy selects and builds the contrasts, from the levels alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from patsy import PatsyError, contrasts
from patsy.redundancy import pick_contrasts_for_term
from scipy import sparse

from glmkit._typing import Floats, Sparse
from glmkit.design.term_factors import Factor, TermFactors
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import Value
from glmkit.formula.categories import format_levels
from glmkit.formula.contrasts import SAS, Contrast
from glmkit.formula.expression import Call, Constant, Expression, list_variables
from glmkit.formula.limits import MAX_GENERATED_COLUMNS, TermKey, check_column_counts, check_factor_sizes
from glmkit.tables import Column, Labels
from glmkit.tables.columns import Level, find_level_indices

_MAX_CACHED_LEVELS = 300
_MAX_DENSE_TREATMENT_LEVELS = 100
_MAX_ORDERED_LEVELS = 200
# patsy orthogonalizes the powers of the scores, which loses accuracy with each level: at 40 levels, no digit
# is reproducible across processors. Above this level count, a recurrence replaces patsy's polynomials.
_MAX_PATSY_POLYNOMIAL_LEVELS = 10
RECURRENCE = "Poly by recurrence"


class Term(NamedTuple):
    """A term, with its model matrix columns, its factors and the table columns that they read."""

    name: str
    columns: slice
    factors: tuple[str, ...]
    variables: tuple[str, ...]


class FactorInfo(NamedTuple):
    """A numeric or categorical factor of a term, such as ``age``, ``log(lwt)`` or ``factor(race)``."""

    expression: Expression
    variables: tuple[str, ...]
    levels: tuple[Level, ...] | None  # None if numeric
    width: int = 1  # a numeric factor's number of columns
    contrast: Contrast = ("Treatment", 0)  # a level is given by its index

    @property
    def reference(self) -> Level | None:
        """The level that the others are compared with, or None if the coding has none."""
        kind, position = self.contrast
        return self.levels[position] if self.levels and kind == "Treatment" else None


class Layout(NamedTuple):
    """The column names, terms and contrasts of a model matrix."""

    column_names: tuple[str, ...]
    terms: tuple[Term, ...]
    stored_subterms: tuple[tuple[tuple[str, Floats | Sparse | None], ...], ...]  # large contrasts are sparse

    @property
    def subterms(self) -> tuple[tuple[tuple[str, Floats | None], ...], ...]:
        """Each subterm's (factor name, dense contrast) pairs. A numeric factor's contrast is None."""
        return tuple(
            tuple(
                (name, matrix.toarray() if isinstance(matrix, sparse.sparray) else matrix)
                for name, matrix in subterm
            )
            for subterm in self.stored_subterms
        )

    def build_term_factors(self, values: Mapping[str, Value]) -> list[TermFactors]:
        """Return each subterm's factors with their `values` and contrasts."""
        return [
            tuple(
                [
                    values[name] if contrast is None else Factor(values[name].codes, contrast)
                    for name, contrast in subterm
                ]
            )
            for subterm in self.stored_subterms
        ]

    def drop_intercept(self) -> Layout:
        """Remove the first column, the intercept. Factors keep their reference levels."""
        terms = [t._replace(columns=slice(t.columns.start - 1, t.columns.stop - 1)) for t in self.terms[1:]]
        return Layout(self.column_names[1:], tuple(terms), self.stored_subterms[1:])


class _FactorShape(NamedTuple):
    """A factor's part of the layout's cache key. Levels are strings, because 1, 1.0 and True hash alike."""

    name: str
    variables: tuple[str, ...]
    levels: tuple[str, ...] | None
    width: int
    contrast: Contrast


def describe_factor(name: str, expression: Expression, value: Column) -> FactorInfo:
    """Describe a factor from its `value` in the rows used."""
    if isinstance(value, Labels):
        return describe_levels(name, expression, value.levels)
    return FactorInfo(expression, list_variables(expression), None, 1 if value.ndim == 1 else value.shape[1])


def describe_levels(name: str, expression: Expression, levels: tuple[Level, ...]) -> FactorInfo:
    """Describe a categorical factor, with the contrast that its outermost call requests."""
    requested = expression.keywords.get("contrast") if isinstance(expression, Call) else None
    if (
        not isinstance(requested, Constant)
        or requested.value is None
        or callable(getattr(expression, "function", 0))
    ):
        return FactorInfo(expression, list_variables(expression), levels)
    kind, argument = requested.value
    if kind == "Poly" and isinstance(argument, tuple) and len(set(argument)) < len(argument):
        raise GlmkitError(f"In {name}, two levels have the same score. Give each its own, or merge them.")
    if kind == SAS:
        kind, argument = "Treatment", len(levels) - 1
    elif kind in ("Treatment", "Sum"):
        default = 0 if kind == "Treatment" else len(levels) - 1
        argument = default if argument is None else _find_level_index(name, argument, levels)
    elif kind == "Poly" and len(levels) > _MAX_PATSY_POLYNOMIAL_LEVELS:
        if len(levels) > _MAX_ORDERED_LEVELS:
            raise GlmkitError(
                f"{name} has {len(levels):,} levels, and polynomial contrasts take at most "
                f"{_MAX_ORDERED_LEVELS}. Use factor() for a coefficient per level, or poly() for a trend."
            )
        kind = RECURRENCE
    return FactorInfo(expression, list_variables(expression), levels, 1, (kind, argument))


def _find_level_index(name: str, level: object, levels: tuple[Level, ...]) -> int:
    """Return the index of `level`. As in patsy, an integer that is not a level is itself an index."""
    if isinstance(level, str | int | float) and (position := find_level_indices([level], levels)[0]) >= 0:
        return position
    if isinstance(level, int | float) and level in range(-len(levels), len(levels)):
        return int(level) % len(levels)
    raise GlmkitError(f"In {name}, {level!r} is not among the levels in use: {format_levels(levels)}.")


def build_layout(
    terms: tuple[TermKey, ...],
    factors: Mapping[str, FactorInfo],
    max_columns: int | None,
    observation_count: float | None = None,
) -> Layout:
    """Build the layout of `terms`, within the limits that `max_columns` and `observation_count` set."""
    level_counts = {name: len(factor.levels) for name, factor in factors.items() if factor.levels is not None}
    check_factor_sizes(terms, level_counts, observation_count)
    shapes = tuple(
        _FactorShape(name, variables, None if levels is None else tuple(map(str, levels)), width, contrast)
        for name, (_, variables, levels, width, contrast) in factors.items()
    )
    is_cached = sum(level_counts.values()) <= _MAX_CACHED_LEVELS
    return (_build_layout if is_cached else _build_layout.__wrapped__)(
        terms, shapes, max_columns, observation_count
    )


@lru_cache(maxsize=64)
def _build_layout(
    terms: tuple[TermKey, ...],
    factor_shapes: tuple[_FactorShape, ...],
    max_columns: int | None,
    observation_count: float | None,
) -> Layout:
    shapes = {shape.name: shape for shape in factor_shapes}
    codings, column_counts = _select_codings(terms, shapes, max_columns or MAX_GENERATED_COLUMNS)
    check_column_counts(column_counts, max_columns, observation_count)
    coded: dict[tuple[str, bool | None], tuple[Floats | Sparse | None, list[str]]] = {}
    names: list[str] = []
    layout_terms, subterms = [], []
    for term, term_codings in zip(terms, codings):
        start = len(names)
        for coding in term_codings:
            for member in coding:
                if member not in coded:
                    coded[member] = _build_contrast(shapes[member[0]], member[1])
            labels = [coded[member][1] for member in reversed(coding)]  # the first varies fastest
            names += [":".join(reversed(suffixes)) or "Intercept" for suffixes in product(*labels)]
            subterms.append(tuple((member[0], coded[member][0]) for member in coding))
        if len(names) > start:
            variables = tuple({variable: None for name in term for variable in shapes[name].variables})
            layout_terms.append(
                Term(":".join(term) or "Intercept", slice(start, len(names)), term, variables)
            )
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise GlmkitError(f"Two coefficients would both be called {duplicate!r}. Rename a column or a level.")
    return Layout(tuple(names), tuple(layout_terms), tuple(subterms))


# For each factor in a subterm, whether all of its levels get a column; None if it is numeric.
type _Coding = list[tuple[str, bool | None]]


def _select_codings(
    terms: tuple[TermKey, ...], shapes: dict[str, _FactorShape], max_columns: int
) -> tuple[list[list[_Coding]], dict[TermKey, int]]:
    """Return each term's full-rank subterm codings and column count. Stop early past `max_columns`."""
    # Only terms with the same numeric factors can make one another redundant.
    used_subterms: dict[frozenset[str], set[object]] = defaultdict(set)
    column_counts: dict[TermKey, int] = {}
    codings, total_count = [], 0
    for term in terms:
        numeric = frozenset(name for name in term if shapes[name].levels is None)
        candidates = [
            [(name, is_full_rank.get(name)) for name in term if name in numeric or name in is_full_rank]
            for is_full_rank in pick_contrasts_for_term(
                SimpleNamespace(factors=term), numeric, used_subterms[numeric]
            )
        ]
        sizes = [
            math.prod(_count_columns(shapes[name], is_full_rank) for name, is_full_rank in coding)
            for coding in candidates
        ]
        codings.append([coding for coding, size in zip(candidates, sizes) if size])
        column_counts[term] = column_counts.get(term, 0) + sum(sizes)
        total_count += sum(sizes)
        if total_count > max_columns:
            break
    return codings, column_counts


def _count_columns(shape: _FactorShape, is_full_rank: bool | None) -> int:
    if shape.levels is None:
        return shape.width
    kind, matrix = shape.contrast
    return np.size(matrix[:1]) if kind == "custom" else len(shape.levels) - (not is_full_rank)


def _build_contrast(
    shape: _FactorShape, is_full_rank: bool | None
) -> tuple[Floats | Sparse | None, list[str]]:
    """Return a factor's contrast matrix (None if it is numeric) and its column names."""
    if shape.levels is None:
        return None, [shape.name] if shape.width == 1 else [f"{shape.name}[{i}]" for i in range(shape.width)]
    kind, argument = shape.contrast
    if kind == "Treatment" and len(shape.levels) > _MAX_DENSE_TREATMENT_LEVELS:  # patsy's matrix is dense
        indices = [index for index in range(len(shape.levels)) if is_full_rank or index != argument]
        prefix = "" if is_full_rank else "T."
        names = [f"{shape.name}[{prefix}{shape.levels[index]}]" for index in indices]
        return sparse.eye_array(len(shape.levels), format="csc")[:, indices], names
    try:
        if kind == "custom":
            contrast = np.reshape(argument, (len(argument), -1))
        else:
            contrast_class = contrasts.Poly if kind == RECURRENCE else getattr(contrasts, kind)
            contrast = contrast_class(*([] if argument is None else [argument]))
        with np.errstate(all="ignore"):
            coded = contrasts.code_contrast_matrix(is_full_rank, list(shape.levels), contrast)
    except (PatsyError, ValueError, TypeError, IndexError) as error:
        raise GlmkitError(f"Cannot build the contrast of {shape.name}: {error}.") from None
    matrix = np.asarray(coded.matrix, dtype=float)
    if kind == RECURRENCE:
        matrix[:, bool(is_full_rank) :] = _compute_orthonormal_polynomials(
            range(len(matrix)) if argument is None else argument
        )
    if len(matrix) != len(shape.levels) or not np.isfinite(matrix).all():
        raise GlmkitError(
            f"The contrast of {shape.name} needs {len(shape.levels)} finite rows, one per level."
        )
    if kind in ("Poly", RECURRENCE):
        matrix = _snap_ties(matrix)
    matrix.flags.writeable = False  # shared by every model with this layout
    return matrix, [shape.name + suffix for suffix in coded.column_suffixes]


def _compute_orthonormal_polynomials(scores: Sequence[float]) -> Floats:
    """Return the polynomials of degree 1 and higher at `scores`, by the Arnoldi iteration."""
    centered = np.array(scores, dtype=float) - np.mean(scores)
    basis = np.full((len(centered), len(centered)), len(centered) ** -0.5)
    for degree in range(1, len(basis)):
        row, lower = centered * basis[degree - 1], basis[:degree]
        for _ in range(2):  # the second pass removes the first one's rounding error
            row -= lower @ row @ lower
        basis[degree] = row / np.linalg.norm(row)
    return basis[1:].T


def _snap_ties(matrix: Floats) -> Floats:
    """Make entries exactly zero, or exactly equal in magnitude, if they differ only by rounding error."""
    magnitudes = np.vstack([np.zeros(matrix.shape[1]), np.abs(matrix)])
    for column in magnitudes.T:
        column[:] = column[(np.abs(column[:, None] - column) < 1e-13).argmax(axis=1)]
    return np.copysign(magnitudes[1:], matrix) + 0.0
