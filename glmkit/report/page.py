"""The report of a fit, as a self-contained HTML page."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
lazy from matplotlib.axes import Axes

from glmkit._extras import MissingExtraError, require
from glmkit._version import __version__
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError, warn
from glmkit.model.base_fit import BaseFit
from glmkit.report import plots
from glmkit.report.diagnostics import get_separation_diagnosis
from glmkit.report.labels import LevelLabels
from glmkit.report.render import Table
from glmkit.report.render.html import escape_html
from glmkit.report.summary_view import Summary

_MAX_PREDICTION_PANELS, _MAX_PROFILE_PANELS = 8, 4
_STYLE = """
body { font: 15px/1.5 system-ui, "Segoe UI", Roboto, Helvetica, Arial, sans-serif; color: #1c2430;
  background: #fff; max-width: 60em; margin: 2.5em auto; padding: 0 1.2em; }
h1 { font-size: 1.45em; line-height: 1.25; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 2em 0 .6em; padding-bottom: .25em; border-bottom: 1px solid #d5d9df; }
img { max-width: 100%; vertical-align: top; margin: .4em 1em .4em 0; }
.aside { color: #5b6573; margin: .3em 0; }
@media print { h2 { break-after: avoid; } img, table { break-inside: avoid; } }
"""


def render_document(title: str, body: str) -> str:
    """Wrap the HTML fragment `body` in a complete page."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape_html(title)}</title>\n<style>{_STYLE}</style>\n</head>\n"
        f"<body>\n{body}\n</body>\n</html>\n"
    )


def render_report(
    fit: BaseFit,
    summary: Summary,
    build_table: Callable[[], Table],
    plot_forest: Callable[[], Axes],
    source: str,
    *,
    labels: Mapping[str, str] | None,
    levels: LevelLabels | None,
    alpha: float,
    method: str | None,
) -> str:
    """Render the summary, separation diagnosis, table and plots. A section that fails shows its error."""
    metadata = fit.model.metadata
    # Some plots need the individual rows and their means.
    has_row_means = fit.attach_pooled_rows().observations.frame is not None and not metadata.is_conditional
    title = metadata.spec.formula if metadata.spec else metadata.response_name
    sections: dict[str, Callable[[], str]] = {"Summary": summary.to_html}
    if (separation := get_separation_diagnosis(fit)) is not None and fit.family.can_separate:
        # The summary's separation note, which includes the remedy, moves to its own section.
        prefix = separation.kind.capitalize()
        separation_note = next((note for note in summary.notes if note.startswith(prefix)), str(separation))
        other_notes = [note for note in summary.notes if note != separation_note]
        sections["Summary"] = replace(summary, notes=other_notes).to_html
        sections["Separation"] = lambda: f"<p>{escape_html(separation_note)}</p>"
    sections["Table"] = lambda: build_table().to_html()
    sections["Forest plot"] = lambda: _render_image("Forest plot", plot_forest())
    if has_row_means and metadata.spec and metadata.spec.variables:
        sections["Adjusted predictions"] = partial(_render_predictions, fit, labels, levels, alpha)
    if (method or fit.interval_method) == "profile" and not fit.imputations:
        sections["Profile likelihood"] = lambda: "".join(_render_profiles(fit, alpha))
    if has_row_means and not fit.imputations:
        sections["Diagnostics"] = lambda: _render_image(
            "Residuals and influence", plots.plot_diagnostics(fit)[0]
        )
    heading = f"<h1>{escape_html(title)}</h1>\n{_render_aside(f'{source} · glmkit {__version__}')}"
    return render_document(title, "\n".join([heading, *map(_render_section, sections, sections.values())]))


def render_figure(ax: Axes, file_format: str, dpi: int = 300) -> bytes:
    """Return the figure of `ax` as the contents of an image file, and close the figure."""
    figure, buffer = ax.get_figure(root=True), io.BytesIO()
    assert figure
    figure.savefig(
        buffer, format=file_format, dpi=dpi, metadata={"Date": None} if file_format == "svg" else None
    )
    if figure.canvas.manager:
        require("matplotlib.pyplot", "plot").close(figure)
    return buffer.getvalue()


def _render_section(name: str, render_content: Callable[[], str]) -> str:
    try:
        content = render_content()
    except GlmkitError as error:
        content = _report_failure(name.lower(), error)
    return f"<section>\n<h2>{name}</h2>\n{content}\n</section>"


def _report_failure(name: str, error: GlmkitError) -> str:
    """Warn that the part `name` is missing, and return its placeholder."""
    warn(f"The report lacks its {'plots' if isinstance(error, MissingExtraError) else name}. {error}")
    return _render_aside(f"Not available: {name}. {error}")


def _render_predictions(
    fit: BaseFit, labels: Mapping[str, str] | None, levels: LevelLabels | None, alpha: float
) -> str:
    """Render one panel for each variable. All share their y limits, so that effect sizes are comparable."""
    metadata, panels, asides = fit.model.metadata, {}, []
    names = list(Predictors(metadata).variables)
    if len(names) > _MAX_PREDICTION_PANELS:
        asides.append(_render_aside(f"The first {_MAX_PREDICTION_PANELS} of {len(names):,} variables."))
    for name in names[:_MAX_PREDICTION_PANELS]:
        ax = _create_panel(has_legend=metadata.predicts_classes)
        try:
            panels[name] = plots.plot_effect(fit, name, labels=labels, levels=levels, alpha=alpha, ax=ax)
        except GlmkitError as error:
            asides.append(_report_failure(f"predictions by {name}", error))
    limits = [limit for ax in panels.values() for limit in ax.get_ylim()]
    for ax in panels.values():
        ax.set_ylim(min(limits), max(limits))
    return "".join([*asides, *(_render_image(f"Predictions by {name}", ax) for name, ax in panels.items())])


def _render_profiles(fit: BaseFit, alpha: float) -> Iterator[str]:
    """Render the profiles of the infinite coefficients or, if there are none, of the first few."""
    model, terms = fit.model, fit.build_coefficient_index()
    infinite_names = [name for name, limit in fit.separation.coefficients.items() if np.isinf(limit)]
    indices = {
        ": ".join(map(str, term)) if isinstance(term, tuple) else term: index
        for index, term in enumerate(terms, model.metadata.reported.start)
        if not model.aliased[index] and not np.isnan(model.signs[index])
    }
    selected = [indices[name] for name in infinite_names if name in indices] or list(indices.values())
    slopes = [index for index in selected if index % model.shape[1] != model.metadata.intercept] or selected
    for term in terms[[index - model.metadata.reported.start for index in slopes[:_MAX_PROFILE_PANELS]]]:
        yield _render_image(
            f"Profile of {term}", plots.plot_profile(fit, term, alpha=alpha, ax=_create_panel())
        )


def _create_panel(has_legend: bool = False) -> Axes:
    size = 5.8 if has_legend else 4.3, 3.1
    return require("matplotlib.figure", "plot").Figure(size, layout="constrained").subplots()


def _render_image(description: str, ax: Axes) -> str:
    """Embed the figure as SVG in an img element, which runs no scripts and isolates its element IDs."""
    width = 96 * ax.figure.bbox.width / ax.figure.dpi
    source = f"data:image/svg+xml;base64,{base64.b64encode(render_figure(ax, 'svg', 192)).decode()}"
    return f'<img alt="{escape_html(description)}" width="{width:.0f}" src="{source}">'


def _render_aside(text: str) -> str:
    return f'<p class="aside">{escape_html(text)}</p>'
