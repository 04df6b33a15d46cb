import lxml.html
import matplotlib
import numpy as np

import glmkit as gk
from glmkit.report import page

matplotlib.use("agg")


def render_page(fit):
    return page.render_report(
        fit,
        fit.summary(),
        fit.table,
        fit.plot_forest,
        "a\x1b.csv",
        labels={},
        levels={},
        alpha=0.05,
        method=None,
    )


def test_prediction_panels_share_their_y_limits(monkeypatch):
    panels = {}
    monkeypatch.setattr(page, "_render_image", lambda description, ax: panels.update({description: ax}) or "")
    render_page(gk.glm("low ~ ht + ftv", gk.datasets.birthwt(), "bernoulli"))
    first, second = panels["Predictions by ht"], panels["Predictions by ftv"]
    assert first.get_ylim() == second.get_ylim()
    lower, upper = first.get_ylim()
    assert all(lower <= ax.dataLim.y0 and ax.dataLim.y1 <= upper for ax in (first, second))


def test_control_characters_are_escaped_in_the_whole_page():
    births, name = gk.datasets.birthwt(), "g\x1b[2J\u202e"
    data = {"y": np.where(births.low, "z\x07", "a"), name: np.where(births.smoke, "z\x9b", "a")}
    source = render_page(gk.glm(f"y ~ `{name}`", data, "bernoulli"))
    assert not set(source) & set("\x1b\x07\x9b\u202e")
    assert r"g\x1b[2J\u202e" in lxml.html.fromstring(source).findtext(".//h1")
