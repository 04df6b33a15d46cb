"""The columns of a model term, in factored form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._typing import Floats, Ints, Sparse

MAX_COEFFICIENTS = 10_000


class Factor(NamedTuple):
    """A categorical variable: row i contributes the columns ``contrast[codes[i]]``."""

    codes: Ints
    contrast: Floats | Sparse


# The row-wise products of some factors and numeric arrays, each (rows,) or (rows, k), with the first
# member's columns varying fastest, as in patsy and R. The empty sequence is the intercept.
type TermFactors = Sequence[Factor | Floats]


def expand_term(term: TermFactors, row_count: int) -> Floats:
    """Return the term's columns as a dense (columns, rows) array."""
    product = None
    for member in term:
        if isinstance(member, Factor) and sparse.issparse(member.contrast):
            columns = sparse.csr_array(member.contrast)[member.codes].toarray().T
        elif isinstance(member, Factor):
            columns = member.contrast.T.take(member.codes, axis=1)
        else:
            columns = member.T if member.ndim == 2 else member[None]
        if product is not None:
            columns = (columns[:, None] * product).reshape(len(columns) * len(product), row_count)
        product = columns
    return np.ones((1, row_count)) if product is None else product
