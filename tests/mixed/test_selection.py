import pytest

import glmkit as gk

FORMULA = "y ~ x + (1 | site)"


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("quasibinomial", {}, "quasibinomial family"),
        ("categorical", {}, "categorical family"),
        ("ordinal", {}, "ordinal family"),
        ("bernoulli", {"link": "log"}, "log link"),
        ("poisson", {"link": "sqrt"}, "sqrt link"),
        ("gaussian", {"link": "log"}, "log link"),
        ("bernoulli", {"penalty": "firth"}, "Firth penalty.*LogF"),
        ("bernoulli", {"penalty": "median"}, "median.*LogF"),
        ("bernoulli", {"penalty": gk.Ridge(1)}, "ridge"),
        ("bernoulli", {"solver": gk.SGD()}, "gradient solver"),
        ("bernoulli", {"label_smoothing": 0.1}, "label_smoothing"),
        ("bernoulli", {"cov": "HC0"}, "HC0"),
        ("bernoulli", {"cluster": "site"}, "cluster"),
        ("bernoulli", {"weights": "w"}, "sampling weights"),
        ("bernoulli", {"survey": gk.Survey(weights="w")}, "survey"),
    ],
)
def test_invalid_options_are_refused_by_name(simulate, family, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(FORMULA, simulate("bernoulli").assign(w=1.5), family, **options)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + (1 | one)", "bernoulli", "at least 2 groups"),
        ("y ~ site + (1 | site)", "poisson", "its own intercept"),
        ("y ~ site + (1 | site)", "gaussian", "its own intercept"),
        ("y ~ x + (1 | row)", "bernoulli", "constant within each"),
        ("y ~ x + (1 | row)", "gaussian", "one row"),
        ("arm ~ x + (1 | site)", "bernoulli", "constant within each"),
        ("I(arm + x) ~ x + (1 | site)", "gaussian", "exactly within groups"),
    ],
)
def test_unidentified_variances_are_refused(simulate, formula, family, message):
    data = simulate("bernoulli").assign(one=1, row=lambda data: data.index)
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, data, family)


@pytest.mark.parametrize("analysis", ["influence", "dfbetas", "validate"])
def test_analyses_of_independent_rows_are_refused(simulate, analysis):
    with pytest.raises(gk.GlmkitError, match="random intercept"):
        getattr(gk.glm(FORMULA, simulate("bernoulli"), "bernoulli"), analysis)()
