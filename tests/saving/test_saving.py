import contextlib
import copy
import json
import pickle
import random
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fit_kinds import GROUP_COUNT, KINDS

import glmkit as gk
from glmkit.families import Poisson
from glmkit.saving import compute_checksum, dumps
from glmkit.saving.values import Field, decode_fields, decode_number

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")

BIRTHS = gk.datasets.birthwt().assign(far=lambda d: d.age + 1e8, heavy=lambda d: d.bwt > 3000)
TITANIC = gk.datasets.titanic()
FIXTURE_DIRECTORY = Path(__file__).parent / "models"
CASES = {
    "logistic": ("low ~ ns(age, 3) + scale(lwt) + factor(race) * smoke", "bernoulli", {}),
    "firth": ("low ~ age + heavy", "bernoulli", {"penalty": "firth"}),
    "separated": ("low ~ age + heavy", "bernoulli", {}),
    "complete": ("low ~ bwt + age + lwt", "bernoulli", {}),
    "probit": ("heavy ~ age", "bernoulli", {"link": "probit", "event": False}),
    "grouped": ("cbind(ftv, race) ~ age", "binomial", {}),
    "aliased": ("bwt ~ lwt + I(2 * lwt) + far", "gaussian", {"weights": "race"}),
    "offsets": ("lwt ~ smoke + offset(log(age))", "poisson", {"offset": "ht"}),
    "robust": ("ftv ~ age + smoke", "poisson", {"cov": "HC3"}),
    "cluster": ("ftv ~ age + smoke", "quasipoisson", {"cov": "CR1", "cluster": "lwt"}),
    "classes": ("race ~ age + smoke", "categorical", {"reference": 3}),
    "separated classes": ("race ~ age + I(ftv > 3)", "categorical", {}),
    "theta": ("ftv ~ age", "negative_binomial", {}),
    "gamma": ("bwt ~ age", "gamma", {}),
    "ridge": ("low ~ age + factor(race)", "bernoulli", {"penalty": gk.Ridge(2.0)}),
    "no columns": ("ftv ~ 0 + offset(ht)", "poisson", {}),
}


def fit_case(case):
    formula, family, options = CASES[case]
    return gk.glm(formula, BIRTHS, family, **options)


def save_and_load(fit, directory, **options):
    fit.save(directory / "model.json", **options)
    return gk.load(directory / "model.json")


def assert_same_output(fit, other, data):
    assert str(other) == str(fit) and other._repr_html_() == fit._repr_html_()
    assert other.tidy().equals(fit.tidy()) and other.cov_params().equals(fit.cov_params())
    for scale in ("response", "link"):
        expected, actual = (each.predict(data, scale=scale, interval="confidence") for each in (fit, other))
        assert actual.equals(expected)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_prints_and_predicts_bit_for_bit(case, tmp_path):
    fit = fit_case(case)
    options = {"include_separation_faces": case == "complete"}
    loaded = save_and_load(fit, tmp_path, **options)
    assert_same_output(fit, loaded, BIRTHS.assign(age=BIRTHS.age + 0.5, bwt=BIRTHS.bwt - 20))
    assert (tmp_path / "model.json").stat().st_size < 6000
    assert_same_output(fit, save_and_load(loaded, tmp_path, **options), BIRTHS)
    for original, restored in ((fit.model, loaded.model), (fit.model.metadata, loaded.model.metadata)):
        for field in fields(original):
            if isinstance(value := getattr(original, field.name), str | int | float | None):
                assert getattr(restored, field.name) == value, field.name


@pytest.mark.parametrize("named", [False, True])
def test_a_fit_to_arrays_is_saved(named, tmp_path):
    X = BIRTHS[["age", "lwt"]].assign(one=1.0)
    X = X if named else X.to_numpy()
    fit = gk.glm_arrays(X, BIRTHS.low, "bernoulli")
    assert_same_output(fit, save_and_load(fit, tmp_path), X)


@pytest.mark.parametrize("case", ["logistic", "separated", "firth", "classes", "theta", "ridge"])
def test_pickle_and_deepcopy(case, tmp_path):
    fit = fit_case(case)
    for each in (fit, save_and_load(fit, tmp_path)):
        assert_same_output(fit, pickle.loads(pickle.dumps(each)), BIRTHS)
        assert_same_output(fit, copy.deepcopy(each), BIRTHS)


def test_another_process_gives_the_same_output(tmp_path):
    fit = fit_case("separated")
    fit.save(tmp_path / "model.json")
    code = (
        "import glmkit as gk; fit = gk.load('model.json'); print(fit); "
        "print(fit.predict({'age': [20, 31.5], 'heavy': [False, True]}).tolist())"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == f"{fit}\n{fit.predict({'age': [20, 31.5], 'heavy': [False, True]}).tolist()}\n"


def test_the_file_is_strict_json_without_rows_or_their_labels(tmp_path):
    data = pd.concat([BIRTHS] * 50).set_axis([f"patient{i}" for i in range(50 * 189)])
    loaded = save_and_load(gk.glm("low ~ age + heavy", data, "bernoulli"), tmp_path)
    text = (tmp_path / "model.json").read_text()
    json.loads(text, parse_constant=pytest.fail)
    assert "patient" not in text and len(text) < 2500
    assert loaded.separation.kind == "quasi-complete" and not len(loaded.separation.rows)
    for analysis in (loaded.predict, loaded.influence, lambda: loaded.conf_int(0.2)):
        with pytest.raises(gk.GlmkitError, match="training rows"):
            analysis()


def test_cached_profile_intervals_are_saved(tmp_path):
    fit = fit_case("logistic")
    bounds = fit.conf_int(0.1, "profile")
    assert save_and_load(fit, tmp_path).conf_int(0.1, "profile").equals(bounds)


@pytest.mark.parametrize("version", [1, 2])
def test_separated_fixture_loads(version):
    fit = gk.glm("Survived ~ Class * Age", TITANIC, "bernoulli", freq_weights="Freq")
    loaded = gk.load(FIXTURE_DIRECTORY / f"separated-{version}.json")
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy(), atol=1e-6)
    pd.testing.assert_series_equal(loaded.predict(TITANIC), fit.predict(TITANIC))
    assert str(loaded.separation) == str(fit.separation)


@pytest.mark.parametrize(
    "case", ["logistic", "classes", "firth", "ridge", "cluster", "theta", "aliased", "complete"]
)
def test_format_1_fixture_loads_and_migrates(case, tmp_path):
    fit, loaded = fit_case(case), gk.load(FIXTURE_DIRECTORY / f"{case}-1.json")
    np.testing.assert_allclose(loaded.predict(BIRTHS), fit.predict(BIRTHS), rtol=1e-6)
    if case == "cluster":  # the file keeps the residual degrees of freedom that it was saved with
        fit = replace(fit, model=replace(fit.model, df_test=fit.df_resid))
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy(), atol=1e-6)
    assert_same_output(loaded, save_and_load(loaded, tmp_path, include_separation_faces=True), BIRTHS)
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 2


def test_field_with_a_default_is_optional():
    schema = [Field("df", "degrees_of_freedom", decode_number, default=None)]
    assert decode_fields({}, schema) == {"degrees_of_freedom": None}
    assert decode_fields({"df": "inf"}, schema) == {"degrees_of_freedom": np.inf}


def test_custom_family_is_rejected_and_the_existing_file_is_unchanged(tmp_path):
    class CustomPoisson(Poisson):
        pass

    (tmp_path / "model.json").write_text("earlier")
    with pytest.raises(gk.GlmkitError, match=r"CustomPoisson.*pickle"):
        gk.glm("ftv ~ age", BIRTHS, CustomPoisson()).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == "earlier"


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "[1, 2]", "not a saved model"),
        (lambda text: "[" * 100_000, "not a saved model"),
        (lambda text: text.replace('"version":1', '"version":3'), "format 3.*newer"),
        (lambda text: text.replace('"coef":[', '"coef":[1'), "damaged"),
        (lambda text: text.replace('"nobs":189', '"nobs":188'), "checksum"),
    ],
)
def test_damaged_and_newer_files_are_refused(corrupt, message, tmp_path):
    (tmp_path / "model.json").write_text(corrupt((FIXTURE_DIRECTORY / "logistic-1.json").read_text()))
    with pytest.raises(gk.GlmkitError, match=message):
        gk.load(tmp_path / "model.json")


MODEL_KINDS = {
    "ordinal": ("race ~ age", "ordinal", {}),
    "conditional": ("low ~ lwt + strata(age)", "bernoulli", {}),
    "mixed": ("low ~ lwt + (1 | age)", "bernoulli", {}),
    "mixed gaussian": ("bwt ~ lwt + (1 | age)", "gaussian", {}),
    "gee": ("low ~ lwt", "bernoulli", {"cluster": "age", "correlation": "exchangeable"}),
    "two-way": ("low ~ smoke", "bernoulli", {"cluster": ["age", "lwt"]}),
    "survey": ("low ~ smoke", "bernoulli", {"survey": gk.Survey(weights="lwt", psu="age")}),
    "log-F": ("low ~ heavy", "bernoulli", {"penalty": gk.LogF(2)}),
    "median": ("low ~ heavy", "bernoulli", {"penalty": "median"}),
    "elastic net": ("low ~ age + smoke", "bernoulli", {"penalty": gk.ElasticNet(1.0)}),
    "tweedie": ("ftv ~ age", gk.families.Tweedie(power=1.5), {}),
    "pooled": ("low ~ age", "bernoulli", {}),
}


def read_saved_model(name, directory):
    if name not in MODEL_KINDS:
        return (FIXTURE_DIRECTORY / f"{name}.json").read_text()
    formula, family, options = MODEL_KINDS[name]
    fit = gk.glm(formula, BIRTHS, family, **options)
    if name == "pooled":
        fit = gk.pool([fit, fit.update(". ~ .", BIRTHS.assign(age=BIRTHS.age.clip(18)))])
    fit.save(directory / "model.json", include_groups="mixed" in name)
    return (directory / "model.json").read_text()


@pytest.mark.parametrize("name", MODEL_KINDS)
def test_a_truncated_or_edited_file_is_unchanged_or_refused(name, tmp_path):
    rng, text, path = random.Random(0), read_saved_model(name, tmp_path), tmp_path / "model.json"
    expected = str(gk.load(path))
    for encoding in ("utf-8-sig", "utf-16"):  # as an editor may save it
        path.write_text(json.dumps(json.loads(text), indent=2), encoding, newline="\r\n")
        assert str(gk.load(path)) == expected
    for index in rng.sample(range(len(text) - 1), 40):
        for damaged in (text[:index], text[:index] + rng.choice(["", *'17,"-']) + text[index + 1 :]):
            path.write_text(damaged)
            with contextlib.suppress(gk.GlmkitError):
                assert str(gk.load(path)) == expected


def iterate_entries(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        if key != "formula":  # fuzzed by the formula tests
            yield from iterate_entries(value[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["separated-1", "classes-1", "separated-2", *MODEL_KINDS])
def test_a_fuzzed_file_loads_or_raises_glmkit_error(name, tmp_path):
    text, data = read_saved_model(name, tmp_path), TITANIC if "separated" in name else BIRTHS.head()
    rng, error_count, trial_count = random.Random(0), 0, 60 if name in MODEL_KINDS else 300
    invalid_values = [
        None,
        True,
        -1,
        0,
        7,
        10**30,
        1e308,
        -2.5,
        "",
        "inf",
        "gamma",
        [],
        [[]],
        [1, 2],
        {},
        {"a": 1},
    ]
    for _ in range(trial_count):
        saved = json.loads(text)
        container, key = rng.choice(list(iterate_entries([saved["model"], saved["results"]]))[1:])
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice(invalid_values)
        (tmp_path / "model.json").write_text(json.dumps(saved | {"checksum": compute_checksum(saved)}))
        try:
            fit = gk.load(tmp_path / "model.json")
            scale = "link" if name == "conditional" else "response"
            assert "Estimate" in str(fit)
            assert len(fit.predict(data, scale=scale, interval="confidence")) == len(data)
        except gk.GlmkitError:
            error_count += 1
    assert trial_count / 2 < error_count < trial_count


@pytest.mark.parametrize("name", ["gaussian", "gamma", "tweedie"])
def test_null_log_likelihood_with_an_estimated_dispersion_is_saved(name):
    assert KINDS[name].loaded_fit.llnull == KINDS[name].fit.llnull


@pytest.mark.parametrize("name", KINDS)
def test_file_has_no_array_of_rows_or_groups(name):
    def find_longest_array(value):
        if isinstance(value, dict):  # row_options lists column names, such as those of the replicates
            return max((find_longest_array(v) for key, v in value.items() if key != "row_options"), default=0)
        return max([len(value), *map(find_longest_array, value)]) if isinstance(value, list) else 0

    assert find_longest_array(json.loads(dumps(KINDS[name].fit))) < GROUP_COUNT


def test_a_path_of_another_type_is_refused():
    fit = gk.glm("low ~ smoke", gk.datasets.birthwt(), "bernoulli")
    for function in (gk.load, fit.save, fit.table().save):
        with pytest.raises(gk.GlmkitError, match="not NoneType"):
            function(None)
