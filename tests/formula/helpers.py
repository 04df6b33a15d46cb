"""A small table and helper functions for the formula tests."""

import json

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from glmkit.design.term_factors import expand_term
from glmkit.formula import read_formula
from glmkit.formula.saving import decode_spec, encode_spec

X = np.array([1.0, 2, 4, 7, 8, 11, 15, 16, 22, 30])
Z = np.array([1, 2, 3, 1, 2, 3, 1, 2, 3, 3])
DATA = pd.DataFrame({"y": X % 2, "x": X, "z": Z, "g": list("abcabcabca"), "h": list("uuuuuvvvvv")})


def read_frame(formula, data=DATA, scope=None, **options):
    return read_formula(formula, data, options=options, scope=scope)


def build_matrix(rows):
    return np.vstack([expand_term(term, rows.row_count) for term in rows.term_factors]).T


def reload_spec(spec):
    return decode_spec(json.loads(json.dumps(encode_spec(spec), allow_nan=False)))


def assert_term_values(term, data, expected, new_data=None):
    """Check the last column of `term` in the fit, and in `new_data` under the reloaded spec."""
    frame = read_frame(f"y ~ {term}", data)
    assert_array_equal(build_matrix(frame)[:, -1], expected)
    new_rows = reload_spec(frame.spec).evaluate(data if new_data is None else new_data)
    assert_array_equal(build_matrix(new_rows)[:, -1], expected)
