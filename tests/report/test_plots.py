import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import glmkit as gk

matplotlib.use("agg")

BIRTHS = gk.datasets.birthwt().assign(heavy=lambda d: d.bwt > 3800)
FIT = gk.glm("low ~ lwt + factor(race) + smoke", BIRTHS, "bernoulli")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def separated():
    with pytest.warns(gk.SeparationWarning):
        return gk.glm("low ~ lwt + heavy", BIRTHS, "bernoulli")


def get_marker_points(ax, marker):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def test_the_forest_shows_the_fits_ratios():
    ax = plt.subplots()[1]
    assert FIT.plot_forest(labels={"race": "Race"}, per={"lwt": -10}, ax=ax) is ax
    expected = FIT.odds_ratios().drop(index="Intercept", errors="ignore").to_numpy(copy=True)[:, :3]
    expected[0] = expected[0, [0, 2, 1]] ** -10
    assert ax.get_xscale() == "log"
    assert get_marker_points(ax, "s")[:, 0] == pytest.approx([*expected[:, 0], 1, 1])
    bars = [bar[:, 0] for bar in ax.collections[0].get_segments() if len(bar)]
    assert np.array(bars) == pytest.approx(expected[:, 1:])
    assert {"Race", "Reference", "lwt (per -10)", "{:.2f} ({:.2f}–{:.2f})".format(*expected[-1])} <= {
        *get_texts(ax)
    }


def test_forest_text_matches_the_table():
    fit = gk.glm("low ~ log2(lwt) + poly(age, 2) + factor(race) * smoke", BIRTHS, "bernoulli")
    options = {"labels": {"lwt": "Weight"}, "levels": {"race": {2: "Black"}}, "between": {"age": (20, 30)}}
    table, displayed = fit.table(crude=False, **options), get_texts(fit.plot_forest(**options))
    assert (
        displayed[: len(table.rows)] == [row.cells[0] for row in table.rows]
        and displayed[0] == "log2(Weight)"
    )
    assert {cell for row in table.rows for cell in row.cells[1:]} <= set(displayed)
    assert displayed[-1].replace("\n", " ").replace("- ", "-") in table.footnotes


def test_legend_is_outside_the_axes():
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical")
    ax = fit.plot_effect("age", by="smoke", levels={"smoke": {0: "No"}})
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 and box.x1 <= ax.figure.bbox.x1
    assert ax.get_legend().get_texts()[0].get_text() == "1, No"


def test_an_unbounded_interval_ends_in_an_arrow(separated):
    ax = separated.plot_forest()
    assert get_marker_points(ax, "<")[:, 0] == pytest.approx([ax.get_xlim()[0]]) and not len(
        get_marker_points(ax, ">")
    )
    assert any(text.startswith("0 (0–") for text in get_texts(ax))


def test_sixty_terms_neither_overlap_nor_leave_the_figure():
    rng = np.random.default_rng(0)
    ax = gk.glm_arrays(rng.normal(size=(600, 60)), rng.normal(size=600), "gaussian").plot_forest()
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert ax.get_xscale() == "linear" and len(boxes) == 4 * 60 + 4
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_effect_curves_are_averages_of_predictions():
    ax = FIT.plot_effect("lwt", by="race")
    assert len(ax.lines) == 3
    for race, line in enumerate(ax.lines, 1):
        x, y = line.get_xydata()[-1]
        assert x == 250 and y == pytest.approx(FIT.predict(BIRTHS.assign(lwt=x, race=race)).mean())


def test_effects_on_classes_add_up_to_one():
    fit = gk.glm("race ~ age + smoke", BIRTHS, "categorical")
    lines = fit.plot_effect("smoke").lines
    assert lines[1].get_ydata()[1] == pytest.approx(fit.predict(BIRTHS.assign(smoke=1))[2].mean())
    assert sum(line.get_ydata() for line in lines) == pytest.approx([1, 1])


def test_profiles_cross_the_limit_at_each_fits_bounds(separated):
    firth = gk.glm("low ~ lwt + heavy", BIRTHS, "bernoulli", penalty="firth")
    ax = separated.plot_profile("heavy[T.True]")
    curves = [line.get_xydata().T for line in ax.lines if len(line.get_xdata()) > 100]
    for (x, y), fit in zip(curves, [separated, firth], strict=True):
        bounds = fit.conf_int().loc["heavy[T.True]"].to_numpy()
        assert np.interp(bounds[np.isfinite(bounds)], x, y) == pytest.approx(3.8415, abs=0.02)


def test_binned_residuals_count_rows_by_their_frequency():
    table = gk.datasets.titanic()
    counted = gk.glm("Survived ~ Class + Sex", table, "bernoulli", freq_weights="Freq")
    repeated = gk.glm("Survived ~ Class + Sex", table.loc[table.index.repeat(table.Freq)], "bernoulli")
    actual, reference = (
        get_marker_points(fit.plot_diagnostics("residuals"), "o") for fit in (counted, repeated)
    )
    assert len(actual) > 4 and actual == pytest.approx(reference)


def test_diagnostics_label_the_most_influential_row_and_limit_markers():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30_000, 2)), columns=["x", "y"]).rename(index=lambda i: f"r{i}")
    data.iloc[17] = 6, 9
    panels = gk.glm("y ~ x", data, "gaussian").plot_diagnostics()
    assert get_texts(panels[2])[0] == "r17" and get_marker_points(panels[1], "o")[:, 1].max() > 8
    assert all(len(line.get_xdata()) <= 400 for ax in panels for line in ax.lines)


def test_only_the_panels_that_are_defined_are_drawn(separated):
    classes = gk.glm("race ~ age", BIRTHS, "categorical")
    ridge = gk.glm("low ~ age", BIRTHS, "bernoulli", penalty=gk.Ridge(1.0))
    assert [len(fit.plot_diagnostics()) for fit in (separated, classes, ridge)] == [3, 2, 2]


def test_histories_are_compared():
    other = gk.glm("low ~ smoke", BIRTHS, "bernoulli")
    ax = FIT.plot_history(other, labels=["full", "_small"])
    assert [list(line.get_ydata()) for line in ax.lines] == [list(f.history["loss"]) for f in (FIT, other)]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["full", "_small"]


def test_labels_are_not_parsed_as_mathtext():
    invalid_mathtext = r"$\nonsense{$"  # an error if it is parsed
    data = BIRTHS.assign(g=np.where(BIRTHS.smoke, invalid_mathtext, "!")).rename(
        index=lambda i: f"{invalid_mathtext}{i}"
    )
    fit = gk.glm("low ~ age + g", data, "bernoulli")
    labels = {"age": invalid_mathtext, "g": invalid_mathtext, "low": invalid_mathtext}
    for ax in [
        fit.plot_forest(labels=labels),
        fit.plot_effect("age", by="g", labels=labels),
        fit.plot_effect("g"),
        fit.plot_profile(f"g[T.{invalid_mathtext}]"),
        fit.plot_diagnostics("influence"),
    ]:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(drawing := io.StringIO(), format="svg")
        assert invalid_mathtext in drawing.getvalue()


@pytest.mark.parametrize(
    "draw, message",
    [
        (lambda: FIT.plot_forest(per={"race": 2}), "categorical"),
        (lambda: FIT.plot_forest(labels={"smok": "S"}), "Did you mean 'smoke'"),
        (lambda: FIT.plot_effect("lwt", labels={"lwtt": "W"}), "Did you mean 'lwt'"),
        (lambda: FIT.plot_effect("race", levels={"race": {4: "?"}}), "no level 4"),
        (lambda: FIT.plot_forest(ax="left"), "Axes"),
        (lambda: FIT.plot_effect("lwtt"), "lwt"),
        (lambda: FIT.plot_effect("lwt", by="lwt"), "other than"),
        (lambda: FIT.plot_profile("smok"), "smoke"),
        (lambda: FIT.plot_diagnostics("cook"), "influence"),
        (lambda: FIT.plot_history([FIT]), "one by one"),
        (lambda: gk.glm("low ~ 1", BIRTHS, "bernoulli").plot_forest(), "intercept"),
        (lambda: gk.glm("low ~ age", BIRTHS, "bernoulli", cov="HC0").plot_profile("age"), "Wald intervals"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(draw, message):
    with pytest.raises(gk.GlmkitError, match=message):
        draw()


def test_rows_fitted_without_a_variable_are_not_drawn_or_counted():
    births = gk.datasets.birthwt()
    data = births.assign(lwt=births.lwt.mask(births.ui == 1), g=births.race.map(str).mask(births.smoke == 1))
    fit = gk.glm("low ~ ifelse(is.na(lwt), 0, lwt) + addNA(g) + age:is.na(g)", data, "bernoulli")
    drawn = fit.plot_effect("lwt").lines[0].get_xdata()
    assert (drawn[0], drawn[-1]) == (data.lwt.min(), data.lwt.max())
    first = data.low[data.g == "1"]
    assert f"{first.sum()}/{len(first)}" in fit.table().to_text()


def test_forest_shows_counts_and_display_options():
    options = {"single_row": True, "percentages": True, "ratio_name": "aOR", "footnotes": False}
    ax = FIT.plot_forest(**options)
    assert {"Events/N (%)", "30/74 (40.5)", "smoke (1 vs 0)", "aOR (95% CI)"} <= set(get_texts(ax))
    assert ax.get_xlabel() == "aOR (log scale)" and not any("regression" in text for text in get_texts(ax))
    assert not {"Events/N", "30/74"} & set(get_texts(FIT.plot_forest(show_counts=False)))


def test_profile_accepts_any_spacing():
    fit = gk.glm("low ~ I(age / 10)", BIRTHS, "bernoulli")
    actual, expected = (fit.plot_profile(term).lines[0].get_xydata() for term in ("I(age/10)", "I(age / 10)"))
    assert actual == pytest.approx(expected)


def test_file_labels_are_drawn_with_control_characters_escaped():
    data = BIRTHS.copy()
    data.attrs["variable_labels"] = {"age": "Age\x1b[2J"}
    fit = gk.glm("low ~ age", data, "bernoulli")
    assert fit.plot_effect("age").get_xlabel() == get_texts(fit.plot_forest())[0] == r"Age\x1b[2J"
    assert get_texts(fit.plot_forest(footnotes="a\x07"))[-1].endswith(r"a\x07")
