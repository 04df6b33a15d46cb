import pytest

from glmkit.cli.translation import translate_keywords


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use Firth's method (penalty='firth').", "Use Firth's method (--firth)."),
        ('Use penalty="firth" or penalty=gk.LogF(m).', "Use --firth or --log-f M."),
        ("Use random_effects='marginal'. Pass cv= too.", "Use --random-effects marginal. Pass --cv too."),
        ("event='no pain' is invalid. Use crude=False.", "--event 'no pain' is invalid. Use --no-crude."),
        ("Use evaluate(cv=5, repeats=10) or table().", "Use --calibration --cv 5 --repeats 10 or --table."),
        ("Use table(between={'age': (from, to)}).", "Use --table --between age FROM TO."),
        ("Give at={'age': ...}.", "Give --at age=...."),
        ("Fit to data.compute(), or call gk.glm.", "Fit to one input file, or run glmkit fit."),
        ("Use anova() or gk.compare().", "Use Python's anova() or Python's gk.compare()."),
    ],
)
def test_python_expressions_become_options(message, expected):
    assert translate_keywords(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Column 'g' has 'visit time=3' on line 2 of data/time=3/fit.csv.",
        "The term C(g, levels=c('a', 'b'), reference='b') is aliased. Use cut() or strata().",
        "Logistic regression by ridge (alpha=1). See the table, or give --na='by=0'.",
    ],
)
def test_labels_paths_and_terms_are_unchanged(message):
    assert translate_keywords(message) == message
