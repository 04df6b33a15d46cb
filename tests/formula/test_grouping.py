import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.formula import find_required_columns, read_formula, update_formula
from glmkit.formula.saving import decode_spec, encode_spec
from glmkit.observations.ingestion import ingest_table
from glmkit.options import Options

DATA = pd.DataFrame(
    {
        "y": [0, 1, 0, 1, 1, 0],
        "x": [1.0, 2, 3, np.nan, 5, 6],
        "a": ["id-q", "id-p", "id-q", "id-r", None, "id-p"],
        "b": [2, 1, 1, 1, 1, 1],
    }
)


def read_frame(formula):
    return read_formula(formula, DATA, options={}, scope=None)


@pytest.mark.parametrize(
    ("term", "kind", "expected_codes"),
    [
        ("strata(a)", "strata", [1, 0, 1, 0]),
        ("strata(a, b)", "strata", [2, 0, 1, 0]),
        ("strata(interaction(b, a))", "strata", [2, 0, 1, 0]),
        ("(1 | a)", "random_intercept", [1, 0, 1, 0]),
        ("(1 | a:b)", "random_intercept", [2, 0, 1, 0]),
    ],
)
def test_grouping_term_gives_codes_and_no_columns(term, kind, expected_codes):
    observations = ingest_table(f"y ~ x + {term}", DATA, Options("bernoulli"), None, None)
    spec = observations.metadata.spec
    assert [name for name in spec.column_names if name != "Intercept"] == ["x"]
    assert spec.grouping[:2] == (kind, term)
    assert observations.metadata.incomplete_count == 2
    assert observations.dataset.chunks[0].groups.tolist() == expected_codes
    saved = json.dumps(encode_spec(spec))
    assert "id-" not in saved and b"id-" not in pickle.dumps(spec)
    loaded = decode_spec(json.loads(saved))
    assert loaded.grouping[:2] == (kind, term)
    assert loaded.evaluate_groups(DATA.dropna()).codes.tolist() == expected_codes
    assert loaded.evaluate_groups(DATA).codes[4] == -1


@pytest.mark.parametrize("term", ["strata(id)", "strata(factor(id))", "(1 | id)"])
@pytest.mark.parametrize("ids", [2**60 + np.array([1, 0, 2]), pd.to_datetime([1, 0, 2], unit="D")])
def test_long_integers_and_dates_identify_groups(term, ids):
    data = DATA.assign(id=ids.repeat(2), x=1.0)
    frame = read_formula(f"y ~ x + {term}", data, options={}, scope=None)
    assert (
        frame.groups.codes.tolist() == frame.spec.evaluate_groups(data).codes.tolist() == [1, 1, 0, 0, 2, 2]
    )


@pytest.mark.parametrize("term", ["strata(a, b)", "(1 | a:b)"])
def test_dot_update_and_column_selection(term):
    spec = read_frame(f"y ~ . + {term}").spec
    assert list(spec.factors) == ["x"]
    assert update_formula(spec, ". ~ . + I(x^2)") == f"y ~ x + I(x ^ 2) + {term}"
    assert update_formula(spec, f". ~ . - {term}") == "y ~ x"
    requirements = find_required_columns(f"y ~ x + {term}", [])
    assert (requirements.required, requirements.removed) == (["y", "x", "a", "b"], [])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(x | a)", "only a random intercept"),
        ("(1 + x || a)", "only a random intercept"),
        ("(1 | a) + (1 | b)", "nested or crossed"),
        ("(1 | a/b)", "nested or crossed"),
        ("strata(a) + strata(b)", "strata(a, b)"),
        ("strata(a) + (1 | b)", "one grouping term"),
        ("x * strata(a)", "interaction"),
        ("strata()", "identify a matched set"),
        ("strata(c)", "'c'"),
        *((f"strata(x {operator} y)", "with commas") for operator in "+*/|"),
        ("(1 | (1 | a))", "nested or crossed"),
        ("(a | 1)", "(1 | a)"),
        ("Strata(a)", "in lowercase"),
        ("I(strata(a))", "a term of its own"),
        ("cluster(a)", "cluster="),
        ("strata('a')", "without quotes"),
    ],
)
def test_unsupported_grouping_is_refused(terms, message):
    with pytest.raises(gk.GlmkitError, match=re.escape(message)):
        read_frame(f"y ~ x + {terms}")
