"""A spline's knots and its test of non-linearity, as tables show them."""

import pytest

import glmkit as gk

BIRTHS = gk.datasets.birthwt()


@pytest.mark.parametrize(
    ("curved", "linear"),
    [
        ("ns(age, 3) + smoke", "age + smoke"),
        ("rcs(age, 4) + smoke", "age + smoke"),
        ("bs(age, 4, degree=2)", "age"),
        ("ns(log(age), 3)", "log(age)"),
        ("0 + ns(age, 3, intercept=TRUE)", "age"),
        ("ns(age, 2) * factor(race)", "age * factor(race)"),
        ("factor(race) * rcs(age, 3)", "age * factor(race)"),
        ("ns(I(age * 1e6 + 1e9), 3)", "age"),
    ],
)
def test_the_test_compares_the_spline_with_a_line(curved, linear):
    fits = [gk.glm(f"bwt ~ {terms}", BIRTHS, family="gaussian") for terms in (linear, curved)]
    frame = fits[1].table(variables="age", crude=False).to_frame()
    assert frame.p_nonlinear[0] == pytest.approx(gk.compare(*fits).p_value.iloc[-1])


def test_the_row_names_the_knots_and_tests_each_model():
    fit = gk.glm("low ~ rcs(age, c(17, 23, 32)) + smoke", BIRTHS, family="bernoulli")
    row = fit.table().rows[1]
    crude = fit.update(". ~ . - smoke")
    expected = [gk.compare(f.update(". ~ . - rcs(age, c(17, 23, 32)) + age"), f) for f in (crude, fit)]
    assert row.cells[0] == "Non-linearity (knots at 17, 23, 32)"
    assert [cell for cell in row.cells[1:] if cell] == [f"{each.p_value.iloc[-1]:.3f}" for each in expected]


def test_a_loaded_fit_has_the_wald_test(tmp_path):
    fit = gk.glm("low ~ rcs(age, 3)", BIRTHS, family="bernoulli")
    fit.save(tmp_path / "model.json")
    frame = gk.load(tmp_path / "model.json").table(between={"age": (20, 30)}).to_frame()
    assert frame.p_nonlinear[0] == pytest.approx(fit.pvalues.iloc[-1])


def test_a_categorical_response_has_one_test_for_all_classes():
    fits = [gk.glm(f"race ~ {term}", BIRTHS, family="categorical") for term in ("age", "ns(age, 2)")]
    cells = fits[1].table().rows[-1].cells
    assert cells[0] == "age: Non-linearity (knots at 14, 23, 45)"
    assert cells[-1] == f"{gk.compare(*fits).p_value.iloc[-1]:.3f}"


def test_a_fit_without_tests_names_the_knots():
    table = gk.glm("low ~ ns(age, 2)", BIRTHS, family="bernoulli", penalty=gk.Ridge(1)).table()
    assert table.rows[1].cells[0] == "Spline (knots at 14, 23, 45)"
