"""The table of what a loaded fit has and lacks, in docs/prediction.md, is correct."""

import inspect
import re
from pathlib import Path

import pandas as pd
import pytest

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")

PAGE = (Path(__file__).parents[2] / "docs" / "prediction.md").read_text(encoding="utf-8")
BIRTHS = gk.datasets.birthwt()
ARGUMENTS = {
    "predict": (BIRTHS,),
    "classify": (BIRTHS,),
    "hypothesis": ("age = 0",),
    "pairwise": ("race",),
    "update": (". ~ .",),
}


def read_documented_names(heading):
    [cell] = re.findall(rf"^\| {heading} \| (.*)", PAGE, re.MULTILINE)
    names = re.findall(r"`([a-z_]+)`", cell)
    assert names
    return names


def evaluate_attribute(fit, name, **options):
    value = getattr(fit, name)
    value = value(*ARGUMENTS.get(name, ()), **options) if inspect.ismethod(value) else value
    if name == "table":  # a loaded fit has no counts or crude columns, and reads a 0/1 variable as a number
        value = value.to_frame().query("model == 'Adjusted'").drop(columns=["events", "n", "contrast"])
        value = value[value["status"] != "reference"].reset_index(drop=True)
    return value.to_csv(float_format="%.10g") if isinstance(value, pd.Series | pd.DataFrame) else str(value)


@pytest.mark.parametrize(
    "term, penalty", [("smoke", None), ("factor(ptl)", None), ("smoke", "firth"), ("smoke", gk.Ridge(1.0))]
)
def test_loaded_fit_has_and_lacks_the_documented_attributes(term, penalty, tmp_path):
    fit = gk.glm(f"low ~ age + factor(race) + {term}", BIRTHS, "bernoulli", penalty=penalty)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    available = {name: {} for name in read_documented_names("Has")}
    if not isinstance(penalty, gk.Ridge):
        available |= {
            name: {} for name in read_documented_names("Has, for maximum-likelihood and Firth fits")
        }
        for name in read_documented_names("Has, if the original has standard errors"):
            available[name] = {"test" if name in ("anova", "hypothesis") else "method": "wald"}
    for name, options in available.items():
        assert evaluate_attribute(loaded, name, **options) == evaluate_attribute(fit, name, **options), name
    for name in read_documented_names("Lacks"):
        with pytest.raises(gk.GlmkitError, match=r"saved|saving"):
            evaluate_attribute(loaded, name)
