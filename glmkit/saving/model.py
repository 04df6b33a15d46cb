"""Encoding of a `Model`: the section of a saved file that prediction needs."""

import numpy as np

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.dependence import NO_DEPENDENCE, Dependence
from glmkit.errors import GlmkitError
from glmkit.families import FAMILIES, Family
from glmkit.formula.saving import decode_spec, encode_spec
from glmkit.model.model import Model
from glmkit.model.pooling import Pooling
from glmkit.observations.metadata import ModelMetadata
from glmkit.saving.random_intercepts import decode_random_intercept, encode_random_intercept
from glmkit.saving.values import (
    Field,
    Json,
    check_finite,
    check_type,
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
from glmkit.separation.cone import Cone
from glmkit.separation.recession import Directions, RecessionCone
from glmkit.solver.estimate import Diagnostic, Method
from glmkit.tables.columns import Level

# To save another attribute, add a line. With `default=`, files that lack the key still load.
_METADATA_FIELDS = (
    Field("response", "response_name", decode_string),
    Field("named_columns", "named_columns", decode_boolean),
    Field("intercept", "intercept", lambda value: check_type(value, int, type(None))),
    Field("offset", "offset", lambda value: check_type(value, str, bool)),
    Field("nobs", "nobs", lambda value: decode_count(value, minimum=1)),
    Field("n_incomplete", "incomplete_count", decode_count),
    Field(
        "missing_counts",
        "missing_counts",
        lambda pairs: tuple((decode_string(name), decode_count(count)) for name, count in pairs),
        default=(),
    ),
    Field("is_survey", "is_survey", decode_boolean, default=False),
)
_MODEL_FIELDS = (
    Field(
        "method", "method", lambda values: Method(decode_string(values[0]), *map(decode_boolean, values[1:]))
    ),
    Field("cov_type", "cov_type", decode_string),
    Field("cov_description", "cov_description", decode_string, default=""),
    Field("n_clusters", "cluster_counts", lambda values: tuple(map(decode_count, values)), default=()),
    Field("has_sampling_weights", "has_sampling_weights", decode_boolean, default=False),
    Field("converged", "converged", decode_boolean),
    Field("df_test", "df_test", decode_number),
    Field("n_parameters", "parameter_count", decode_number),
    Field("dispersion", "dispersion", decode_number),
)
_FAMILY_FIELDS = (  # each is saved for the families that have it
    Field("n_classes", "n_classes", decode_count),
    Field("theta", "theta", decode_number),
    Field("estimates_theta", "estimates_theta", decode_boolean),
    Field("power", "power", decode_number),
    Field("estimates_power", "estimates_power", decode_boolean),
)
_BASIS_KEYS = ("columns", "residuals", "is_aliased", "error_amplification")


def encode_model(model: Model) -> dict[str, Json]:
    metadata, basis, recession = model.metadata, model.basis, model.recession
    if not all(isinstance(level, str | int | float) for level in metadata.levels or ()):
        raise GlmkitError("Only text and numbers can be saved as a response's levels. Convert it, and refit.")
    return {
        "family": _encode_family(metadata.family),
        "levels": metadata.levels,
        "formula": encode_spec(metadata.spec) if metadata.spec else None,
        "columns": None if metadata.spec else metadata.column_names,
        **encode_fields(metadata, _METADATA_FIELDS),
        **encode_fields(model, _MODEL_FIELDS),
        "basis": None if basis.is_identity else dict(zip(_BASIS_KEYS, basis.dependence)),
        "diagnostics": [(each.kind, each.message) for each in model.diagnostics],
        "random_intercept": encode_random_intercept(model),
        "pooling": model.pooling and _encode_pooling(model.pooling),
        "coef": model.coef,
        "n_auxiliary": model.auxiliary_count,
        "covariance": _encode_covariance(model.covariance),
        "recession": recession and _encode_recession(recession),
    }


def decode_model(section: Json) -> Model:
    metadata = _decode_metadata(section)
    column_count = len(metadata.column_names)
    basis = Basis(column_count, _decode_dependence(section["basis"], column_count))
    size = metadata.family.predictor_count * basis.rank + decode_count(section.get("n_auxiliary", 0))
    if metadata.family.has_thresholds and (size, metadata.intercept) != (
        basis.rank + metadata.family.outcome_count - 2,
        0,
    ):
        raise ValueError("its parameters do not match its thresholds")
    model = Model(
        metadata=metadata,
        basis=basis,
        coef=decode_vector(section["coef"], size),
        covariance=_decode_covariance(section["covariance"], size),
        recession=_decode_recession(section["recession"], size, basis, metadata.family.predictor_count),
        diagnostics=tuple(
            Diagnostic(decode_string(kind), decode_string(text)) for kind, text in section["diagnostics"]
        ),
        contrast_df=_decode_pooling(section.get("pooling"), size),
        **decode_fields(section, _MODEL_FIELDS),
    )
    return decode_random_intercept(section.get("random_intercept"), model)


def _decode_metadata(section: Json) -> ModelMetadata:
    spec = None if section["formula"] is None else decode_spec(section["formula"])
    levels: tuple[Level, ...] | None = None
    if section["levels"] is not None:
        levels = decode_tuple(section["levels"], str, int, float, bool)
    metadata = ModelMetadata(
        family=_decode_family(section["family"]),
        levels=levels,
        column_names=spec.layout.column_names if spec else decode_tuple(section["columns"], str),
        spec=spec,
        **decode_fields(section, _METADATA_FIELDS),
    )
    level_count, expected_count = len(set(levels or ())), max(metadata.family.outcome_count, 2)
    if (levels is not None or metadata.predicts_classes) and level_count != expected_count:
        raise ValueError(f"expected {expected_count} response levels, found {level_count}")
    if metadata.intercept is not None and not 0 <= metadata.intercept < len(metadata.column_names):
        raise ValueError(f"the intercept index {metadata.intercept} is out of range")
    return metadata


def _encode_family(family: Family) -> dict[str, Json]:
    name = next((name for name, family_type in FAMILIES.items() if family_type is type(family)), None)
    if name is None:
        raise GlmkitError(
            f"The family {type(family).__name__} is user-defined, and cannot be saved as JSON. Use pickle."
        )
    fields = [field for field in _FAMILY_FIELDS if hasattr(family, field.attribute)]
    risk = {"models_risk": True} if family.models_risk else {}
    return {"name": name, "link": family.link_name, **encode_fields(family, fields), **risk}


def _decode_family(section: Json) -> Family:
    if section["name"] not in FAMILIES:
        raise ValueError(f"there is no family {section['name']!r}")
    fields = [field for field in _FAMILY_FIELDS if field.key in section]
    family = FAMILIES[section["name"]](decode_string(section["link"]), **decode_fields(section, fields))
    return family.as_risk_model() if decode_boolean(section.get("models_risk", False)) else family


def _encode_covariance(covariance: Floats) -> Floats | list[Floats] | None:
    """Return the lower triangle, or the full matrix if rounding made it asymmetric, so loading is exact."""
    if np.isnan(covariance.diagonal()).all():
        return None
    if np.array_equal(covariance, covariance.T, equal_nan=True):
        return [row[: index + 1] for index, row in enumerate(covariance)]
    return covariance


def _decode_covariance(rows: Json, size: int) -> Floats:
    if rows is None:
        return np.broadcast_to(np.nan, (size, size))
    if len(check_type(rows, list)) != size or len(rows[0]) == size:
        return decode_matrix(rows, size, size)
    triangle = [decode_vector(row, index + 1) for index, row in enumerate(rows)]
    covariance = np.empty((size, size))
    for index, row in enumerate(triangle):
        covariance[index, : index + 1] = covariance[: index + 1, index] = row
    return covariance


def _encode_pooling(pooling: Pooling) -> dict[str, Json]:
    return {
        "components": pooling.components,
        "n_imputations": pooling.imputation_count,
        "complete_df": pooling.complete_df,
        "strata_df": pooling.strata_df,
    }


def _decode_pooling(section: Json, size: int) -> Pooling | None:
    if section is None:
        return None
    components = np.array([check_finite(decode_matrix(rows, size, size)) for rows in section["components"]])
    strata_df = None
    if section.get("strata_df") is not None:
        between_df, within_df = map(decode_number, section["strata_df"])
        strata_df = between_df, within_df
    if len(components) != (4 if strata_df else 2):
        raise ValueError(f"its pooling has {len(components)} variance components")
    count = decode_count(section["n_imputations"], minimum=2)
    return Pooling(components, count, decode_number(section["complete_df"]), strata_df)


def _decode_dependence(section: Json, column_count: int) -> Dependence:
    if section is None:
        return NO_DEPENDENCE
    columns, is_aliased = decode_tuple(section["columns"], int), decode_tuple(section["is_aliased"], bool)
    if not 0 < len(columns) == len(is_aliased) == len(set(columns) & set(range(column_count))):
        raise ValueError("the column indices of its basis are invalid")
    return Dependence(
        np.array(columns),
        check_finite(decode_matrix(section["residuals"], len(columns), column_count)),
        np.array(is_aliased),
        decode_vector(section["error_amplification"], len(columns)),
    )


def _encode_recession(recession: RecessionCone) -> dict[str, Json]:
    (vectors, error_bounds), cone = recession
    return {
        "vectors": vectors,
        "error_bounds": error_bounds,
        "faces": cone.faces if cone.is_redacted else cone.remove_redundant_faces().faces,
        "interior_point": cone.interior_point,
        "is_redacted": cone.is_redacted,
    }


def _decode_recession(section: Json, size: int, basis: Basis, predictor_count: int) -> RecessionCone | None:
    if section is None:
        return None
    dimension, is_redacted = len(section["vectors"]), decode_boolean(section["is_redacted"])
    vectors, error_bounds = (
        check_finite(decode_matrix(section[key], dimension, size)) for key in ("vectors", "error_bounds")
    )
    faces = check_finite(decode_matrix(section["faces"], len(section["faces"]), dimension))
    if not dimension or not (len(faces) or is_redacted) or not np.allclose(np.linalg.norm(faces, axis=1), 1):
        raise ValueError("the faces of its cone are not unit vectors")
    interior_point = check_finite(decode_vector(section["interior_point"], dimension))
    directions = Directions(vectors, error_bounds)
    if is_redacted:
        return RecessionCone(directions, Cone(faces, interior_point, basis.rounding_error_bound, is_redacted))
    return RecessionCone.from_faces(directions, faces, interior_point, basis, predictor_count)
