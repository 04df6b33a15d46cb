"""A fitted formula applies to other tables."""

import pandas as pd
import pytest
from formula.helpers import DATA, build_matrix, read_frame, reload_spec
from numpy.testing import assert_array_equal

from glmkit.errors import GlmkitError
from glmkit.formula.saving import decode_spec, encode_spec


def test_evaluate_new_rows():
    spec = read_frame("y ~ g + factor(z) + offset(log(x))").spec
    new = pd.DataFrame({"g": ["c", None, "zebra"], "z": [2, 1, 1], "x": 1}, index=[7, 8, 9])
    with pytest.raises(GlmkitError, match="zebra"):
        spec.evaluate(new)
    with pytest.raises(GlmkitError, match="offset"):
        spec.evaluate(new[["g", "z"]])
    rows = spec.evaluate(new, unseen="missing")
    assert (rows.complete.tolist(), list(rows.index), list(rows.offset)) == ([1, 0, 0], [7, 8, 9], [0])
    assert build_matrix(rows).tolist() == [[1, 0, 1, 1, 0]]
    forced = spec.evaluate({"g": "b"}, offset=False, force={"factor(z)": 3})
    assert build_matrix(forced).tolist() == [[1, 1, 0, 0, 1]]
    assert spec.evaluate(new[:0]).row_count == spec.evaluate(new[1:2]).row_count == 0


@pytest.mark.parametrize(
    ("term", "training_values", "new", "message"),
    [
        ("I(v == '01')", ["01", "02"], [1, 2], "Read it as text"),
        ("I(v %in% c('01', '03'))", ["01", "02"], pd.Categorical([1, 2]), "Read it as text"),
        ("I(v == 2)", [1, 2], ["1.0", "2.0"], "was numeric"),
        ("I(v == 2)", [1, 2], ["2", "n/a"], "was numeric"),
        ("I(v == TRUE)", [False, True], ["false", "true"], "never saw"),
        ("v", pd.Categorical([2**60, 2**60 + 1]), [2**60, 2**60 + 1], "last digits"),
        ("I(v == '1')", ["1", "2"], [1, 2], None),
        ("I(v > 1)", [1, 2], ["1", "2"], None),
        ("I(v == 1)", [False, True], ["FALSE", "TRUE"], None),
        ("as.numeric(v)", ["1.50", "2.0"], [1.5, 2], None),
    ],
)
def test_changed_column_type_gives_the_same_matrix_or_an_error(term, training_values, new, message):
    frame = read_frame(f"y ~ {term}", {"y": [0, 1], "v": training_values})
    if message is None:
        assert_array_equal(build_matrix(frame.spec.evaluate({"v": new})), build_matrix(frame))
    else:
        with pytest.raises(GlmkitError, match=message):
            frame.spec.evaluate({"v": new})


def test_offset_only_column_retains_its_type():
    data = DATA.assign(unit=["01", "02"] * 5)
    spec = reload_spec(read_frame("y ~ x + offset(ifelse(unit == '02', 1, 0))", data).spec)
    assert (spec.text_columns, list(spec.variables)) == (["unit"], ["x"])
    assert_array_equal(spec.evaluate(data).offset, [0, 1] * 5)
    with pytest.raises(GlmkitError, match="Read it as text"):
        spec.evaluate(data.assign(unit=[1, 2] * 5))


def test_variable_labels_of_model_columns_are_saved():
    data = DATA.copy()
    data.attrs["variable_labels"] = {"y": "Outcome", "x": "Dose", "h": "Unused"}
    assert reload_spec(read_frame("y ~ log(x) + g", data).spec).variable_labels == {
        "y": "Outcome",
        "x": "Dose",
    }


def test_format_1_formula_retains_blank_levels_exact_levels_and_chained_comparisons():
    def build_comparison(left, right):
        return {"call": "<", "args": [left, right], "keywords": []}

    factor_call = {"call": "factor", "args": [{"column": "x"}], "keywords": [["levels", {"value": None}]]}
    chained = build_comparison(build_comparison({"value": 0.2}, {"column": "x"}), {"value": 1})
    saved = {
        "formula": "y ~ g + factor(x) + I(0.2 < x < 1)",
        "response": ["y", {"column": "y"}],
        "factors": [
            ["g", {"column": "g"}, ["", "a"], 1],
            ["factor(x)", factor_call, [0.1, 0.1 + 0.2], 1],
            ["I(0.2 < x < 1)", chained, [False, True], 1],
        ],
        "terms": [[], ["g"], ["factor(x)"], ["I(0.2 < x < 1)"]],
        "offsets": [],
        "variables": [["g", ["", "a"]], ["x", None]],
        "columns": ["Intercept", "g[T.a]", "factor(x)[T.0.30000000000000004]", "I(0.2 < x < 1)[T.True]"],
    }
    spec = decode_spec(saved)
    assert encode_spec(spec) == saved
    rows = spec.evaluate({"g": ["", "a"], "x": [0.1, 0.1 + 0.2]})
    assert build_matrix(rows).tolist() == [[1, 0, 0, 1], [1, 1, 1, 0]]
