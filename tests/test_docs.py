"""Every Python example in the README and the docs runs, and prints what its comments say."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import glmkit as gk

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "example"}
    for code, expected_output in EXAMPLE.findall(page.read_text()):
        printed = ""
        for statement in ast.parse(code).body:
            exec(compile(ast.Module([statement], []), page.name, "exec"), namespace)
            printed += (output := capsys.readouterr().out)
            comments = re.match(r"(#.*\n)*", "".join(code.splitlines(True)[statement.end_lineno :]))[0]
            if output and comments:
                assert output.split() == re.sub(r"(?m)^#", "", comments).split()
        if expected_output and printed:
            assert printed.split() == expected_output.split()
    plt.close("all")


def test_study_design_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    group, week = np.divmod(np.arange(300), 10)
    x, z = rng.binomial(1, 0.5, 300), rng.normal(size=300)
    latent = x + z + rng.normal(size=30)[group] + rng.logistic(size=300)
    data = pd.DataFrame({"x": x, "z": z, "y": latent > 1, "grade": np.digitize(latent, [0, 1]), "week": week})
    data = data.assign(set=group, site=group, patient=group, psu=group, stratum=group // 3)
    data = data.assign(years=week + 1, events=rng.poisson(week + 1), w=rng.uniform(1, 5, 300))
    namespace = {
        "gk": gk,
        "data": data,
        "new_data": data[:150],
        "imputed_tables": [data.assign(z=z + rng.normal(0, 0.1, 300)) for _ in range(3)],
        "variants": rng.binomial(2, 0.3, (300, 4)),
    }
    page = (ROOT / "docs/study-designs.md").read_text()
    calls = re.findall(r"`((?:gk\.|fit\b)[^`]*)`", page[page.index("| Design") :].replace(r"\|", "|"))
    assert len(calls) > 15
    for call in calls:
        exec(call if call.startswith("fit") else f"fit = {call}; str(fit)", namespace)
