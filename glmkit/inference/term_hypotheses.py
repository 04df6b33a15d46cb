"""Hypotheses about whole terms, as contrasts of one linear predictor's coefficients."""

from functools import reduce
from math import prod

import numpy as np

from glmkit._typing import Floats
from glmkit.formula import FormulaSpec
from glmkit.inference.restrictions import restrict_contrasts
from glmkit.model.model import Model
from glmkit.profile.restriction import Restriction, eliminate_columns

_TOLERANCE = 1e-12


def select_independent_rows(contrasts: Floats) -> Floats:
    """Return a basis of the row space of ``contrasts``, in echelon form."""
    reduced = contrasts.copy()
    return reduced[eliminate_columns(reduced, reduced.shape[1])]


def restrict_predictors(model: Model, contrasts: Floats) -> Restriction:
    """Constrain linearly independent ``contrasts`` to zero in every linear predictor."""
    contrasts = np.kron(np.eye(model.shape[0]), contrasts)
    return restrict_contrasts(model, contrasts, np.zeros(len(contrasts)))


def build_type_three_contrasts(spec: FormulaSpec, term_columns: slice) -> Floats:
    """Return the hypothesis that a term's coefficients would be zero under sum-to-zero coding.

    It averages with equal weights over the levels of the factors that the term interacts with.
    """
    subterms, start = [], 0
    for members in spec.layout.subterms:
        width = prod(spec.factors[name].width if c is None else c.shape[1] for name, c in members)
        subterms.append((dict(members), slice(start, start + width)))
        start += width
    blocks = []
    for tested, tested_columns in subterms:
        if term_columns.start <= tested_columns.start < term_columns.stop:
            parts = [_compute_margins(spec, tested, members, columns) for members, columns in subterms]
            blocks.append(np.sum([part for part in parts if part is not None], axis=0))
    return select_independent_rows(np.vstack(blocks))


def _compute_margins(
    spec: FormulaSpec, tested: dict[str, Floats | None], members: dict[str, Floats | None], columns: slice
) -> Floats | None:
    """Return the contribution of the subterm ``members`` to the marginal means of ``tested``, if any."""
    if {name for name, c in members.items() if c is None} != {
        name for name, c in tested.items() if c is None
    }:
        return None
    operators = []
    for name in (*tested, *(name for name in members if name not in tested)):
        if (levels := spec.factors[name].levels) is None:
            operators.append((name, np.eye(spec.factors[name].width)))
            continue
        coding, tested_coding = members.get(name), tested.get(name)
        coding = np.ones((len(levels), 1)) if coding is None else coding
        if tested_coding is None:
            operator = coding.mean(axis=0, keepdims=True)
        else:
            operator = coding if tested_coding.shape[1] == len(levels) else coding[1:] - coding[0]
        operator = np.where(np.abs(operator) > _TOLERANCE * np.abs(coding).max(), operator, 0.0)
        if not operator.any():
            return None
        operators.append((name, operator))
    # The Kronecker product orders columns like ``operators``; the model matrix, like ``members`` reversed.
    product = reduce(np.kron, [operator for _, operator in operators])
    names = [name for name, _ in operators]
    order = [
        *(names.index(name) for name in reversed(members)),
        *(i for i, n in enumerate(names) if n not in members),
    ]
    tensor = product.reshape(len(product), *(operator.shape[1] for _, operator in operators))
    rows = np.zeros((len(product), len(spec.layout.column_names)))
    rows[:, columns] = tensor.transpose(0, *(i + 1 for i in order)).reshape(len(product), -1)
    return rows
