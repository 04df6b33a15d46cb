"""The paper's table: its numbers are those of direct fits, and its words say how they were made."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.report.format import format_estimate, format_number, format_p_value, format_ratio

NUMBERS = ["estimate", "conf_low", "conf_high", "p_value"]
TERMS = {"age": "age", "lwt": "lwt", "race": "factor(race)", "smoke": "smoke"}
FORMULA = f"low ~ {' + '.join(TERMS.values())}"


@pytest.fixture
def births():
    return gk.datasets.birthwt()


def get_cells(table):
    return [list(row.cells) for row in table.rows]


def select_estimates(frame, model, variable):
    return frame[(frame.model == model) & (frame.variable == variable) & (frame.status != "reference")]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bernoulli", {}),
        ("bernoulli", {"penalty": "firth", "event": 0}),
        ("bernoulli", {"freq_weights": "n", "offset": "shift"}),
        ("bernoulli", {"cov": "cluster", "cluster": "clinic"}),
        ("quasipoisson", {"weights": "n"}),
    ],
)
def test_numbers_equal_direct_fits_to_the_same_rows(births, family, options):
    row = np.arange(len(births))
    data = births.assign(n=row % 4, shift=births.ui / 2, clinic=row % 25, lwt=births.lwt.where(row % 9 > 0))
    fit = gk.glm(FORMULA, data, family, **options)
    frame = fit.table(per={"lwt": 10}).to_frame()
    for name, term in TERMS.items():
        crude = gk.glm(f"low ~ {term}", data.dropna(), family, **options)
        for model, direct in {"Crude": crude, "Adjusted": fit}.items():
            expected = direct.odds_ratios(per={"lwt": 10} if name == "lwt" else None).filter(
                like=name, axis=0
            )
            actual = select_estimates(frame, model, name)
            assert_allclose(actual[NUMBERS], expected, 1e-6)
            assert_allclose(actual["p_term"], direct.anova().loc[term, "p_value"], 1e-6)


def test_table_has_expected_labels_cells_and_footnotes(births):
    births.loc[births.index[-1], "age"] = np.nan
    table = gk.glm("low ~ lwt + smoke + age", births, "bernoulli").table(
        variables=["smoke", "lwt"],
        per={"lwt": 10},
        labels={"smoke": "Smoking", "lwt": "Weight", "low": "Low weight"},
        levels={"smoke": {0: "No", 1: "Yes"}, "low": {0: "no", 1: "yes"}},
    )
    assert table.header == ("Characteristic", "Events/N", "OR (95% CI)", "p", "OR (95% CI)", "p")
    assert [span.label for span in table.spans] == ["Crude", "Adjusted"]
    assert [row[:3] for row in get_cells(table)[:3]] == [
        ["Smoking", "", ""],
        ["No", "29/115", "Reference"],
        ["Yes", "29/73", "1.95 (1.04–3.67)"],
    ]
    assert get_cells(table)[3][:2] == ["Weight (per 10)", "58/188"]
    notes = " ".join(table.footnotes)
    for phrase in ["Low weight = yes", "1 row dropped", "Wald intervals", "likelihood-ratio", "and for age"]:
        assert phrase in notes


def test_crude_fits_keep_the_knots_and_the_users_functions(births):
    def tens(x):
        return x / 10

    births.loc[births.age < 18, "lwt"] = np.nan
    frame = gk.glm("low ~ ns(age, 2) + tens(lwt)", births, "bernoulli").table().to_frame()
    direct = gk.glm("low ~ ns(age, 2)", births.assign(low=births.low.where(births.age >= 18)), "bernoulli")
    assert_allclose(select_estimates(frame, "Crude", "age").estimate, direct.odds_ratios(at={}).odds_ratio)
    direct = gk.glm("low ~ tens(lwt)", births, "bernoulli")
    assert_allclose(select_estimates(frame, "Crude", "tens(lwt)")[NUMBERS], direct.odds_ratios()[1:])


def test_interactions_are_shown_by_stratum(births):
    fit = gk.glm("low ~ age + factor(race) * smoke", births, "bernoulli")
    table = fit.table()
    frame, tests = table.to_frame(), fit.anova()["p_value"]
    assert ["1 (race = 2)", "6/10"] in [row[:2] for row in get_cells(table)]
    assert_allclose(select_estimates(frame, "Crude", "smoke").estimate.iloc[1], (6 / 4) / (5 / 11))
    assert_allclose(select_estimates(frame, "Adjusted", "smoke").p_term, tests["smoke"])
    assert get_cells(table)[-1][::5] == ["race × smoke", format_p_value(tests["factor(race):smoke"])]


def test_maximum_likelihood_beside_firth():
    with pytest.warns(gk.GlmkitWarning):
        fits = {
            name: gk.glm(
                "Survived ~ Class * Age", gk.datasets.titanic(), "bernoulli", freq_weights="Freq", penalty=p
            )
            for name, p in {"ML": None, "Firth": "firth"}.items()
        }
    table = gk.side_by_side(fits)
    rows = {row[0]: row[1:] for row in get_cells(table)}
    assert rows["2nd (Age = Child)"][:2] == ["24/24", "Undetermined"]
    assert rows["3rd (Age = Child)"][1].startswith("0 (0–")
    assert rows["Crew (Age = Child)"][1::2] == ["Not estimable"] * 2
    second = select_estimates(table.to_frame(), "Firth", "Class").iloc[0]
    assert_allclose(second.estimate, 24.5 / 6.5, 1e-6)  # in a saturated model, Firth adds ½ to each count
    assert sum(note.startswith(("0 or ∞", "Undetermined", "Not estimable")) for note in table.footnotes) == 3


def test_categorical_response_has_one_section_per_class(births):
    fit = gk.glm("race ~ age + smoke", births, "categorical", reference=3)
    table = fit.table()
    sections = [row.cells[0] for row in table.rows if row.style == "section"]
    assert sections == ["race: 1 vs 3", "race: 2 vs 3", "All classes together"]
    crude = gk.glm("race ~ smoke", births, "categorical", reference=3)
    actual = select_estimates(table.to_frame(), "Crude", "smoke")
    assert_allclose(actual[NUMBERS], crude.odds_ratios().xs("smoke", level="term"))
    assert (list(actual["class"]), list(actual.events), list(actual.n)) == ([1, 2], [52, 10], [74, 74])


def test_side_by_side_accepts_different_variables_and_rows(births):
    small = gk.glm("low ~ smoke", births[births.age > 20], "bernoulli")
    large = gk.glm("low ~ smoke + lwt", births, "bernoulli")
    table = gk.side_by_side([small, large], per={"lwt": 10}, p_values="row")
    assert table.header.count("Events/N") == 2
    assert get_cells(table)[-1][:5] == ["lwt (per 10)", "", "", "", "59/189"]
    assert get_cells(table)[2][3] == format_p_value(small.pvalues["smoke"])
    with pytest.raises(gk.GlmkitError, match="None of the fits"):
        gk.side_by_side([small, large], per={"age": 10})


def test_gaussian_array_ridge_and_loaded_fits(births, tmp_path):
    linear = gk.glm("bwt ~ lwt + factor(race)", births, "gaussian")
    assert linear.table().header[1:3] == ("N", "Difference (95% CI)")
    assert_allclose(
        select_estimates(linear.table().to_frame(), "Adjusted", "race").estimate, linear.params.iloc[2:]
    )

    fit = gk.glm("low ~ lwt + age", births, "bernoulli")
    fit.save(tmp_path / "fit.json")
    arrays = gk.glm_arrays(births[["lwt", "age"]].assign(each_fit=1.0), births.low, "bernoulli")
    for other in (arrays, gk.load(tmp_path / "fit.json")):
        assert_allclose(other.table().to_frame()[NUMBERS], fit.odds_ratios()[1:])
        with pytest.raises(gk.GlmkitError, match="crude=False"):
            other.table(crude=True)

    ridge = gk.glm("low ~ lwt + age", births, "bernoulli", penalty=gk.Ridge(5.0)).table()
    assert ridge.header == ("Characteristic", "Events/N", "OR", "OR")


def test_labels_stay_text(births):
    table = gk.glm("low ~ age + smoke", births, "bernoulli").table(labels={"age": "=A1", "low": "<b>50%"})
    assert "<b>50%" not in table.to_html() and "'=A1" in table.to_csv() and r"50\%" in table.to_latex()


@pytest.mark.parametrize(
    ("function", "texts"),
    [
        (format_ratio, {0: "0", 2e-5: "2.0e-5", 0.004: "0.0040", 1: "1.00", 9.999: "10.0", np.inf: "∞"}),
        (format_number, {-1234.56: "-1235", 9.99996: "10.00", 0.00123456: "0.001235", 2.5e9: "2.500e9"}),
        (format_p_value, {0.0009: "<0.001", 0.05: "0.050", 1.0: ">0.999", np.nan: "NaN"}),
    ],
)
def test_formats(function, texts):
    assert {value: function(value) for value in texts} == texts


def test_a_narrow_interval_gets_more_decimals():
    assert format_estimate(1.00012, 1.00003, 1.00021) == "1.00012 (1.00003–1.00021)"
    assert format_estimate(2.021, 1.081, 3.783) == "2.02 (1.08–3.78)"


def test_row_labels_identify_the_comparison(births):
    fit = gk.glm("low ~ I(ftv > 0) + cut(age, c(0, 20, 50))", births, "bernoulli")
    assert [row[0] for row in get_cells(fit.table())] == [
        "I(ftv > 0)",
        "False",
        "True",
        "age",
        "(0,20]",
        "(20,50]",
    ]
    assert_allclose(fit.odds_ratios(between={"ftv": (0, 2)}).odds_ratio, np.exp(fit.params.iloc[1:]))
    # The test of the term age is not a test of age, which acts through the quotient too.
    rows = get_cells(gk.glm("low ~ age + I(lwt / age)", births, "bernoulli").table())
    assert [row[0] for row in rows if row[-1]] == ["age", "I(lwt / age)"] and rows[0][-1] == ""


def test_a_count_model_shows_totals_and_names_its_offset(births):
    fit = gk.glm("ftv ~ smoke + offset(log(age))", births, "quasipoisson")
    table, smokers = fit.table(labels={"age": "Age"}), births.ftv[births.smoke == 1]
    assert table.header[1] == "Count/Exposure"
    assert get_cells(table)[2][1] == f"{smokers.sum()}/{births.age[births.smoke == 1].sum():,}"
    unexposed = gk.glm("ftv ~ smoke", births, "quasipoisson").table()
    assert (
        unexposed.header[1] == "Count/N" and get_cells(unexposed)[2][1] == f"{smokers.sum()}/{len(smokers)}"
    )
    notes = " ".join(table.footnotes)
    assert "Offset: log(Age)." in notes and "by quasi-likelihood" in notes
    assert "maximum likelihood" not in notes + str(fit)


def test_mistyped_labels_and_levels_are_refused(births):
    data = births.assign(race=births.race.map({1: "white", 2: "black", 3: "other"}))
    fit, other = (gk.glm(f"low ~ {terms}", data, "bernoulli") for terms in ("race + smoke", "I(age^2)"))
    for options, hint in [
        ({"labels": {"rase": "Race"}}, "Did you mean 'race'"),
        ({"levels": {"smok": {0: "No"}}}, "Did you mean 'smoke'"),
        ({"levels": {"race": {"White": "W"}}}, "Did you mean 'white'"),
        ({"levels": {"smoke": {"no": "No"}}}, "numeric"),
    ]:
        with pytest.raises(gk.GlmkitError, match=hint):
            fit.table(**options)
    assert get_cells(gk.side_by_side([fit, other], labels={"age": "Age"}))[-1][0] == "I(Age ^ 2)"


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("low", "bernoulli", {}),
        ("low", "bernoulli", {"penalty": "firth"}),
        ("bwt", "gaussian", {"cov": "HC0"}),
    ],
)
@pytest.mark.parametrize(
    ("terms", "full_terms"),
    [
        ("0 + race + lwt", "race + lwt"),
        ("0 + C(race, Sum) + lwt", "race + lwt"),
        ("race / lwt", "race * lwt"),
        ("race / poly(lwt, 2)", "race * poly(lwt, 2)"),
        ("race:smoke", "race * smoke"),
        ("0 + race:smoke + race:smoke:lwt", "race * smoke * lwt"),
    ],
)
def test_terms_are_tested_as_in_the_model_written_in_full(
    births, terms, full_terms, response, family, options
):
    data = births.astype({"race": str, "smoke": str})
    fit, full = (gk.glm(f"{response} ~ {rhs}", data, family, **options) for rhs in (terms, full_terms))
    actual = fit.table(crude=False).to_frame().groupby("variable")["p_term"].first()
    expected = full.anova()["p_value"].rename(lambda term: term.replace("poly(lwt, 2)", "lwt"))
    assert actual.to_dict() == pytest.approx(expected.to_dict(), rel=1e-6)


def test_slopes_within_groups_are_tested_for_a_difference(births):
    nested, common = (gk.glm(f"low ~ factor(race) {sign} lwt", births, "bernoulli") for sign in "/+")
    actual = nested.odds_ratios(by="race")["p_interaction"]
    assert_allclose(actual, np.exp(common.llf - nested.llf))  # the chi-square's tail on 2 degrees of freedom


def test_display_options(births):
    fit = gk.glm("low ~ smoke", births, "bernoulli")
    options = {"digits": 3, "p_digits": 4, "percentages": True, "single_row": True, "ratio_name": "POR"}
    table = fit.table(levels={"smoke": {0: "No", 1: "Yes"}}, footnotes="Source: survey.", **options)
    assert table.header == ("Characteristic", "Events/N (%)", "POR (95% CI)", "p")
    assert get_cells(table) == [["smoke (Yes vs No)", "30/74 (40.5)", "2.022 (1.081–3.783)", "0.0274"]]
    assert table.footnotes[0] == "CI, confidence interval." and table.footnotes[-1] == "Source: survey."
    assert table.to_frame().equals(fit.table().to_frame())
    combined = gk.side_by_side([fit, fit], footnotes=False, **options)
    assert get_cells(combined)[0][-2:] == get_cells(table)[0][-2:] and not combined.footnotes
    linear = gk.glm("bwt ~ smoke", births, "gaussian").table(percentages=True, digits=0)
    assert get_cells(linear)[2][1:3] == ["74 (39.2)", "-284 (-495 to -73)"]


def test_single_row_keeps_each_stratum_and_the_reference_level(births):
    fit = gk.glm('low ~ relevel(factor(smoke), "1") * factor(ui)', births, "bernoulli")
    labels = [cells[0] for cells in get_cells(fit.table(single_row="smoke"))]
    assert labels[:5] == ["smoke", "0 vs 1 (ui = 0)", "0 vs 1 (ui = 1)", "ui", "0 (smoke = 1)"]


def test_a_small_ratio_is_not_rounded_to_zero():
    assert format_estimate(0.3, 0.004, 2.0, digits=1) == "0.3 (0.0040–2.0)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": 1.5}, "digits must be"),
        ({"p_digits": 0}, "p_digits must be"),
        ({"single_row": "age"}, "two-level variables are: smoke"),
        ({"ratio_name": 3}, "ratio_name must be"),
        ({"footnotes": [1]}, "footnotes must be"),
        ({"percentages": True}, "count response"),
    ],
)
def test_invalid_display_options_are_rejected(births, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("ftv ~ age + smoke", births, "poisson").table(**options)


def test_file_labels_are_defaults_and_survive_saving(births, tmp_path):
    births.attrs["variable_labels"] = {"lwt": "Weight", "race": "Race", "age": "Age", "low": "Low weight"}
    fit = gk.glm("low ~ age + log(lwt) + factor(race)", births, "bernoulli")
    fit.save(tmp_path / "fit.json")
    for each_fit in (fit, gk.load(tmp_path / "fit.json")):
        table = each_fit.table(labels={"age": "Years"})
        assert [cells[0] for cells in get_cells(table)[:3]] == ["Years", "log(Weight)", "Race"]
        assert "Outcome: Low weight = 1" in table.footnotes[1]


def test_label_keys_accept_any_spacing(births):
    fit = gk.glm("low ~ I(age^2) + I(ftv > 0)", births, "bernoulli")
    table = fit.table(labels={"I( age^2 )": "Age²"}, levels={"I(ftv>0)": {True: "Visited"}})
    assert [cells[0] for cells in get_cells(table)] == ["Age²", "I(ftv > 0)", "False", "Visited"]


def test_variable_options_accept_any_spacing(births):
    fit = gk.glm("low ~ I(age^2) + I(ftv > 0)", births, "bernoulli")
    expected, actual = (
        {"variables": [square, indicator], "per": {square: 100}, "single_row": indicator}
        for square, indicator in [("I(age ^ 2)", "I(ftv > 0)"), ("I(age^2)", "I(ftv>0)")]
    )
    assert str(fit.table(**actual)) == str(fit.table(**expected))
    assert str(gk.side_by_side([fit], **actual)) == str(gk.side_by_side([fit], **expected))


def test_loaded_firth_fit_has_the_p_values_of_its_intervals(tmp_path):
    data = gk.datasets.birthwt()
    data["rare"] = (data["low"] * (np.arange(len(data)) % 9 == 0)).astype(int)
    fit = gk.glm("low ~ age + factor(race) + rare", data, "bernoulli", penalty="firth")
    fit.save(tmp_path / "fit.json")
    table = gk.load(tmp_path / "fit.json").table()
    assert "Wald" not in table.to_text()
    np.testing.assert_allclose(table.to_frame()["p_value"].dropna(), fit.pvalues.iloc[1:])
