"""The JSON output of ``glmkit fit``."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from glmkit._version import __version__
from glmkit.cli.translation import translate_keywords
from glmkit.inference.exact import EXACT_METHODS
from glmkit.report.covariance import describe_standard_errors
from glmkit.report.diagnostics import collect_diagnostics, get_separation_diagnosis
from glmkit.results import Fit
from glmkit.saving.values import to_strict_json


def render_json(fit: Fit, alpha: float, method: str | None, options: Mapping[str, Any]) -> str:
    """Render the fit's record. The results of an exact `method` are added under ``odds_ratios``."""
    record = _build_json_record(fit, alpha, None if method in EXACT_METHODS else method)
    if method in EXACT_METHODS:
        query = {name: options[name] for name in ("variables", "per", "between", "at") if name in options}
        ratios = fit.odds_ratios(alpha=alpha, method=method, **query)
        record["odds_ratios"] = ratios.reset_index().assign(method=method).to_dict("records")
    return json.dumps(to_strict_json(record), indent=2, allow_nan=False) + "\n"


def _build_threshold_record(fit: Fit) -> dict[str, object]:
    frame = fit.tidy_thresholds()
    return {"thresholds": frame["estimate"].to_dict(), "threshold_bse": frame["std_error"].to_dict()}


def _build_group_record(fit: Fit, alpha: float) -> dict[object, object]:
    assert fit.model.random_intercept
    return {
        "n_groups": fit.model.random_intercept.group_count,
        **fit.group_variation(alpha).to_dict("index"),
        "test": fit.group_test()[["statistic", "p_value"]].to_dict("records")[0],
    }


def _build_json_record(fit: Fit, alpha: float, method: str | None) -> dict[str, object]:
    """Build the JSON output. A categorical fit's coefficients are keyed by column, then by class."""
    model, metadata, frame, separation = (
        fit.model,
        fit.model.metadata,
        fit.tidy(alpha, method),
        get_separation_diagnosis(fit),
    )

    def key_by_column(values: Sequence[object]) -> dict[str, object]:
        if not (metadata.has_classes and metadata.levels):
            return dict(zip(metadata.reported_names, values))
        classes, column_count = list(map(str, metadata.levels[1:])), len(metadata.column_names)
        return {
            name: dict(zip(classes, values[j::column_count])) for j, name in enumerate(metadata.column_names)
        }

    measures = (
        "llf",
        "deviance",
        "null_deviance",
        "aic",
        "bic",
        "df_resid",
        "dispersion",
        "theta",
        "theta_se",
        "group_sd",
        "power",
        "n_iter",
    )
    separation_fields = ("kind", "terms", "levels", "n_rows")
    return {
        "glmkit": __version__,
        "formula": metadata.spec and metadata.spec.formula,
        "family": fit.family.name,
        "link": fit.family.link_name,
        "response_levels": metadata.levels,
        "method": model.method.name,
        "converged": fit.converged,
        "caveat": model.warning_message or None,
        "diagnostics": [
            {"kind": each.kind, "message": translate_keywords(each.message)}
            for each in collect_diagnostics(fit)
        ],
        "cov": model.cov_type,
        "standard_errors": describe_standard_errors(model) if model.has_standard_errors else None,
        "n_clusters": model.cluster_counts or None,
        "working_correlation": fit.working_correlation,
        "correlation_lag": fit.correlation_lag,
        "qic": fit.qic,
        "df_test": model.df_test,
        "interval_method": method or fit.interval_method,
        "alpha": alpha,
        "nobs": fit.nobs,
        "n_incomplete": metadata.incomplete_count,
        "missing_counts": dict(metadata.missing_counts),
        "params": key_by_column(frame["estimate"].tolist()),
        "bse": key_by_column(frame["std_error"].tolist()),
        "pvalues": key_by_column(frame["p_value"].tolist()),
        "conf_int": key_by_column(frame[["conf_low", "conf_high"]].to_numpy().tolist()),
        "df": key_by_column(frame["df"].tolist()) if "df" in frame else None,
        "n_imputations": model.pooling and model.pooling.imputation_count,
        **({"fmi": key_by_column(frame["fmi"].tolist())} if "fmi" in frame else {}),
        "status": key_by_column(frame["status"].tolist()),
        **(_build_threshold_record(fit) if fit.family.has_thresholds else {}),
        **{name: getattr(fit, name) if model.has_result(name) else None for name in measures},
        "matched_sets": (sets := fit.matched_sets) and sets._asdict() | {"n_informative": sets.n_informative},
        "random_intercept": _build_group_record(fit, alpha) if model.random_intercept else None,
        "separation": None
        if separation is None
        else {name: getattr(separation, name) for name in separation_fields},
    }
