import numpy as np
import pytest
from matplotlib.figure import Figure

import glmkit as gk
from glmkit.report.level_order import sort_levels


@pytest.mark.parametrize(
    "expected",
    [
        ["0-39", "40-79", "80-119", "120+", "Unknown"],
        ["<5", "5–9", "10–20", ">20"],
        ["Under 18", "18 to 64", "65 and over"],
        ["<65", "≥65"],
        ["(-Inf,-10]", "(-10,5]", "(5,100]", "(100,200]", "(200, Inf]"],
        ["-10 to -5", "-4 to 0", "0.5 to 2", "10 to 20"],
        ["$5,000-9,999", "$10,000-99,999", "$100,000+"],
        ["Control", "Dose 5", "Dose 10"],
        ["site-1", "site-2", "site-10"],
        ["a", "b", "c"],
    ],
)
def test_alphabetical_levels_are_sorted_by_number(expected):
    assert sort_levels(sorted(expected)) == expected


@pytest.mark.parametrize(
    "levels", [["80+", "40-79", "0-39"], ["low", "high"], ["c", "a", "b"], [3, 1, 2], [None], []]
)
def test_explicit_order_is_preserved(levels):
    assert sort_levels(levels) == levels


def test_tables_and_plots_reorder_bands_and_keep_the_reference_level():
    births, expected = gk.datasets.birthwt(), ["80-109", "110-139", "140+"]
    data = births.assign(band=np.array(expected)[np.searchsorted([110, 140], births.lwt, "right")])
    fit = gk.glm("low ~ band + age", data, "bernoulli")
    rows = [row.cells for row in fit.table(crude=False).rows[1:4]]
    assert [cells[0] for cells in rows] == expected and rows[1][2] == "Reference"
    assert rows[0][2].startswith(f"{np.exp(fit.params['band[T.80-109]']):.2f}")

    ax = fit.plot_effect("band", ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == expected
    assert ax.lines[0].get_ydata() == pytest.approx(
        [fit.predict(data.assign(band=band)).mean() for band in expected]
    )

    strata = gk.glm("low ~ band * age", data, "bernoulli").table(variables="age", crude=False).rows[1:4]
    assert [row.cells[0] for row in strata] == [f"per 1 (band = {band})" for band in expected]

    fit = gk.glm("band ~ smoke", data, "categorical")
    assert fit.table().rows[0].cells[0] == "band: 80-109 vs 110-139"
    ax = fit.plot_effect("smoke", ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == expected
    assert ax.lines[0].get_ydata()[0] == pytest.approx(fit.predict(data.assign(smoke=0))["80-109"].mean())
