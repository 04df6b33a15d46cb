"""A saved or pickled formula contains only the values that prediction needs."""

import copy
import json
import pickle

import pytest
from formula.helpers import DATA, build_matrix, read_frame, reload_spec
from numpy.testing import assert_array_equal

from glmkit.formula.saving import encode_spec

EMAILS = [None, "known@a.org", *(f"private{index}@a.org" for index in range(8))]
PERSONAL_DATA = DATA.assign(email=EMAILS, phone=[f"555000{index}" for index in range(10)])


@pytest.mark.parametrize(
    "term",
    [
        "is.na(email)",
        "I(email == 'known@a.org')",
        "x:I(email %in% c('known@a.org', 'other@a.org'))",
        "factor(is.na(email))",
        "ifelse(is.na(email), 'none', g)",
        "addNA(ifelse(x < 3, email, 'rest'))",
        "is.na(interaction(email, g))",
        "x + offset(is.na(email))",
        "as.numeric(phone)",
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_values_of_a_column_that_is_not_a_factor_are_omitted(term, dtype):
    data = PERSONAL_DATA.astype({"email": dtype, "phone": dtype})
    frame = read_frame(f"y ~ {term}", data)
    for serialized in (json.dumps(encode_spec(frame.spec)).encode(), pickle.dumps(frame.spec)):
        assert b"private" not in serialized and b"555000" not in serialized
    for spec in (reload_spec(frame.spec), pickle.loads(pickle.dumps(frame.spec))):
        assert_array_equal(build_matrix(spec.evaluate(data)), build_matrix(frame))
        assert spec.text_columns == frame.spec.text_columns


def test_interaction_omits_levels_outside_the_subset():
    spec = read_frame("y ~ interaction(phone, g)", PERSONAL_DATA, subset="x < 5").spec
    assert "5550009" not in json.dumps(encode_spec(spec))
    assert reload_spec(spec).variables == spec.variables


def test_frame_with_rows_retains_all_levels():
    frame = read_frame("y ~ I(g == 'a')")
    assert reload_spec(frame.spec).variables == {"g": ("a", "(other)")}
    for other in (frame, copy.deepcopy(frame), pickle.loads(pickle.dumps(frame))):
        assert other.spec.variables == {"g": ("a", "b", "c")}
