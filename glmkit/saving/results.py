"""Encoding of the results that the summary would otherwise compute from the training rows."""

from dataclasses import replace

import numpy as np

from glmkit.model.base_fit import BaseFit
from glmkit.model.cache import ResultCache
from glmkit.model.gee import get_correlation_lag, get_qic, get_working_correlation
from glmkit.model.matched_sets import MatchedSets
from glmkit.model.model import Model
from glmkit.model.option_columns import get_option_columns
from glmkit.model.statistics import Totals
from glmkit.report.diagnostics import get_overdispersion_note, get_separation_diagnosis
from glmkit.saving.random_intercepts import decode_group_results, encode_group_results
from glmkit.saving.values import (
    Field,
    Json,
    check_finite,
    decode_boolean,
    decode_count,
    decode_fields,
    decode_matrix,
    decode_number,
    decode_string,
    decode_tuple,
    decode_vector,
    encode_fields,
)
from glmkit.separation.diagnosis import Separation

# To save another cached result, add a line. With `default=`, files that lack the key still load.
_RESULT_FIELDS = (
    Field("deviance", "deviance", decode_number),
    Field("null_deviance", "null_deviance", decode_number),
    Field("llf", "llf", decode_number, default=np.nan),
    Field("penalized_llf", "penalized_llf", decode_number, default=np.nan),
    Field("n_iter", "n_iter", decode_count),
)
_LLNULL_FIELD = Field(
    "llnull", "llnull", decode_number, default=np.nan
)  # where deviances do not determine it
_THETA_FIELDS = (Field("theta_se", "theta_se", decode_number), _LLNULL_FIELD)
_GEE_KEYS = ("working_correlation", "correlation_lag", "qic")
_SET_FIELDS = (
    *(
        Field(key, key, decode_count)
        for key in ("n_sets", "n_without_cases", "n_without_controls", "n_concordant")
    ),
    Field("constant_columns", "constant_columns", lambda values: decode_tuple(values, str)),
    *(Field(key, key, decode_boolean) for key in ("has_single_cases", "has_row_weights")),
)
_SEPARATION_FIELDS = (
    Field("kind", "kind", decode_string),
    Field("terms", "terms", lambda values: decode_tuple(values, str)),
    Field("levels", "levels", lambda values: decode_tuple(values, str)),
    Field("n_rows", "n_rows", decode_count),
)


def encode_results(fit: BaseFit, include_groups: bool = False) -> dict[str, Json]:
    """Encode the summary's results, and any other profile intervals that are already computed."""
    fit.compute_bounds()
    fit.compute_test_statistics()
    separation = get_separation_diagnosis(fit)
    fields = _RESULT_FIELDS + _THETA_FIELDS * (fit.theta is not None)
    if fit.family.estimates_dispersion and (fit.has_rows or "llnull" in fit.results):
        fields += (_LLNULL_FIELD,)
    fields = tuple(field for field in fields if fit.model.has_result(field.attribute))
    return encode_fields(fit, fields) | {
        "totals": _encode_totals(fit.totals),
        "unweighted_totals": _encode_totals(fit.reported_totals) if fit.model.has_sampling_weights else None,
        **({"matched_sets": encode_fields(fit.matched_sets, _SET_FIELDS)} if fit.matched_sets else {}),
        "random_intercept": encode_group_results(fit, include_groups),
        "overdispersion": get_overdispersion_note(fit),
        "gee": _encode_gee(fit),
        "row_options": get_option_columns(fit),
        "profile_bounds": [
            (key[1], rows)
            for key, rows in fit.results.items()
            if isinstance(key, tuple) and key[0] == "profile_bounds"
        ],
        "profile_statistics": fit.results.get("profile_statistics"),
        "separation": None if separation is None else _encode_separation(separation),
    }


def decode_results(section: Json, model: Model) -> ResultCache:
    (predictor_count, column_count), totals = model.shape, section["totals"]
    size = predictor_count * column_count
    fields = (
        _RESULT_FIELDS + _THETA_FIELDS * ("theta_se" in section) + (_LLNULL_FIELD,) * ("llnull" in section)
    )
    results = ResultCache(decode_fields(section, fields).items())
    results["totals"] = _decode_totals(totals, model)
    if model.has_sampling_weights:
        results["unweighted_totals"] = _decode_totals(section["unweighted_totals"], model)
    if model.metadata.is_conditional:
        results["matched_sets"] = MatchedSets(**decode_fields(section["matched_sets"], _SET_FIELDS))
    results |= decode_group_results(section.get("random_intercept"), model)
    results["overdispersion"] = decode_string(section["overdispersion"])
    results["row_options"] = {
        decode_string(option): list(decode_tuple(names, str))
        for option, names in section.get("row_options", {}).items()
    }
    if (gee := section.get("gee")) is not None:
        value, lag, results["qic"] = (
            None if gee[key] is None else decode_number(gee[key]) for key in _GEE_KEYS
        )
        results["working_correlation"] = value, lag
    for alpha, rows in section["profile_bounds"]:
        results["profile_bounds", decode_number(alpha)] = decode_matrix(rows, size, 2)
    if section["profile_statistics"] is not None:
        results["profile_statistics"] = decode_vector(section["profile_statistics"], size)
    if section["separation"] is not None:
        results["separation"] = _decode_separation(section["separation"], model.metadata.nobs)
    return results


def _encode_gee(fit: BaseFit) -> dict[str, Json] | None:
    values = get_working_correlation(fit), get_correlation_lag(fit), get_qic(fit)
    return dict(zip(_GEE_KEYS, values)) if any(value is not None for value in values) else None


def _encode_totals(totals: Totals) -> dict[str, Json]:
    return dict(zip(("saturated_loss", "statistic", "weight"), totals))


def _decode_totals(section: Json, model: Model) -> Totals:
    totals = Totals(
        decode_number(section["saturated_loss"]),
        decode_vector(section["statistic"], max(model.metadata.family.outcome_count - 1, 1)),
        decode_number(section["weight"]),
    )
    check_finite(np.hstack(totals[1:]))
    return totals


def _encode_separation(separation: Separation) -> dict[str, Json]:
    coefficients = list(separation.coefficients.items())
    return encode_fields(separation, _SEPARATION_FIELDS) | {"coefficients": coefficients}


def _decode_separation(section: Json, nobs: int) -> Separation:
    separation = Separation(
        coefficients={decode_string(name): decode_number(limit) for name, limit in section["coefficients"]},
        **decode_fields(section, _SEPARATION_FIELDS),
    )
    return replace(separation, nobs=nobs) if separation else separation
