"""Seeded random formulas: equal to patsy where both apply, and raising only GlmkitError."""

import contextlib
import json
import random

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from glmkit import glm
from glmkit.design.term_factors import expand_term
from glmkit.errors import GlmkitError
from glmkit.formula import read_formula, update_formula
from glmkit.formula.saving import decode_spec, encode_spec

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.errors.GlmkitWarning")


def build_table(seed, row_count=40):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=row_count),
            "x": rng.normal(size=row_count),
            "w": rng.uniform(1, 2, row_count),
            "k": rng.permutation(row_count) % 3,
            "g": pd.Series(rng.permutation(np.resize(list("abcd"), row_count)), dtype=object),
            "h": pd.Categorical(rng.permutation(np.resize(list("uv"), row_count)), ["v", "u"]),
            "b": rng.permutation(row_count) % 2 == 0,
        }
    )


FACTORS = """x; w; g; h; b; C(k); np.log(w); I(x ** 2); I(x > 0); center(w); standardize(x); Q('k');
    bs(x, df=4); C(g, Sum); C(g, Treatment(reference='c')); C(k, Poly); C(k, Helmert); C(g, Diff);
    C(k, levels=[2, 0, 1]); C(h, [[1], [3]]); I(-w / 2 + x)"""


def generate_terms(rng, factors, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(factors)
    left, right = (generate_terms(rng, factors, depth - 1) for _ in range(2))
    return f"({left} + {right})**2" if rng.random() < 0.1 else f"({left} {rng.choice('+++*:/')} {right})"


@pytest.mark.parametrize("seed", range(100))
def test_design_matrix_matches_patsy(seed):
    rng, data = random.Random(seed), build_table(seed)
    factors = rng.sample([factor.strip() for factor in FACTORS.split(";")], 4)
    formula = f"y ~ {generate_terms(rng, factors, 3)}{rng.choice(['', '', ' - 1', ' + 0'])}"
    expected = patsy.dmatrices(formula, data, return_type="dataframe")[1]
    frame = read_formula(formula, data, options={}, scope=None)
    assert sorted(frame.spec.column_names) == sorted(expected.columns)
    loaded = decode_spec(json.loads(json.dumps(encode_spec(frame.spec), allow_nan=False)))
    actual, reloaded = (
        np.vstack([expand_term(p, len(data)) for p in r.term_factors]) for r in (frame, loaded.evaluate(data))
    )
    assert_allclose(actual.T, expected[frame.spec.column_names], atol=1e-10)
    assert (actual == reloaded).all()


ATOMS = "x x w k g h b m y . 0 1 2 3 -1 0.5 1e999 'a' TRUE NA NULL Sum `x` nope c(0,1) c() [[1],[2]]"
CALLS = """I C factor relevel cut poly ns bs scale center standardize log ifelse c cbind offset mean quantile
    seq round as.numeric as.character is.na pmax Treatment Poly Q np.add np.ldexp np.clip x.mean ordered
    rcs contr.treatment contr.SAS interaction addNA"""
KEYWORDS = "df knots degree levels labels ref breaks raw x Boundary.knots contrast right exclude base"
OPERATORS = "+ + - * : / ^ %in% %% > == & |"


def generate_expression(rng, depth):
    draw = rng.random()
    if depth == 0 or draw < 0.3:
        return rng.choice(ATOMS.split())
    if draw < 0.5:
        left, operator = generate_expression(rng, depth - 1), rng.choice(OPERATORS.split())
        return f"({left} {operator} {generate_expression(rng, depth - 1)})"
    args = [rng.choice("xwkgbm") if rng.random() < 0.6 else generate_expression(rng, depth - 1)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        keyword = rng.choice(KEYWORDS.split()) + "=" if rng.random() < 0.3 else ""
        args.append(keyword + generate_expression(rng, depth - 1))
    return f"{rng.choice(CALLS.split())}({', '.join(args)})"


def check_rows(rows, spec):
    columns = np.vstack(
        [np.empty((0, rows.row_count)), *(expand_term(term, rows.row_count) for term in rows.term_factors)]
    )
    assert columns.shape == (len(spec.column_names), rows.row_count) and np.isfinite(columns).all()


@pytest.mark.parametrize("seed", range(5))
def test_random_formula_gives_a_model_or_glmkit_error(seed):
    rng, data = random.Random(seed), build_table(seed)
    data["m"] = data.x.where(data.k > 0)
    model_count = 0
    for _ in range(1500):
        formula = (
            f"{'y' if rng.random() < 0.9 else generate_expression(rng, 1)} ~ {generate_expression(rng, 3)}"
        )
        if rng.random() < 0.2:
            position = rng.randrange(len(formula))
            formula = formula[:position] + rng.choice(["", *"()[]`'~,.=!#$\\é\0 "]) + formula[position + 1 :]
        try:
            frame = read_formula(formula, data, options={}, scope=None)
        except GlmkitError:
            continue
        model_count += 1
        check_rows(frame, frame.spec)
        spec = decode_spec(json.loads(json.dumps(encode_spec(frame.spec), allow_nan=False)))
        check_rows(spec.evaluate(frame.table.take(frame.used)), spec)
        with contextlib.suppress(GlmkitError):
            update_formula(spec, f". ~ . + {generate_expression(rng, 1)}")
    assert model_count > 100


@pytest.mark.parametrize("seed", range(2))
def test_mistyped_grouping_term_gives_a_fit_or_glmkit_error(seed):
    rng, data, fit_count = random.Random(seed), build_table(seed), 0
    for _ in range(150):
        group = rng.choice(["g", "k", "g:h", "g, k", generate_expression(rng, 1)])
        term = rng.choice(["strata({})", "(1 | {})"]).format(group)
        if rng.random() < 0.4:
            index = rng.randrange(len(term))
            term = term[:index] + rng.choice(["", *"()|,:+1 "]) + term[index + rng.randrange(2) :]
        formula = f"b ~ {rng.choice(['x', 'h', '0', '.', 'offset(x)'])} {rng.choice('+++++-*:')} {term}"
        with contextlib.suppress(GlmkitError):
            fit = glm(formula, data, "bernoulli")
            assert fit.nobs <= len(data) and len(fit.tidy()) == len(fit.params)
            fit_count += 1
    assert fit_count > 20


INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    10**400,
    1e308,
    2.5,
    "",
    "x",
    "g",
    "eval",
    "ns",
    "c",
    [],
    [[]],
    [1, "a"],
    {},
]
INVALID_VALUES += [{"float": "nan"}, {"column": "g"}, {"value": 1}, {"value": [1, 2]}]


def iterate_entries(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_entries(value[key])


@pytest.mark.parametrize("seed", range(3))
def test_corrupted_formula_gives_a_spec_or_glmkit_error(seed):
    rng, data = random.Random(seed), build_table(seed, 12)
    formula = "y ~ ns(x, 2) + poly(w, 2):C(g, Sum) + cut(x, 2) + relevel(h, 'u') + I(k > 1) + offset(log(w))"
    text = json.dumps(encode_spec(read_formula(formula, data, options={}, scope=None).spec))
    for _ in range(600):
        saved = json.loads(text)
        container, key = rng.choice(list(iterate_entries(saved)))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice(INVALID_VALUES)
        with contextlib.suppress(GlmkitError):
            spec = decode_spec(saved)
            check_rows(spec.evaluate(data), spec)
            spec.evaluate_response(data)
