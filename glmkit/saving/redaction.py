"""Removal of training rows from a separated model.

Each face of the recession cone is a training row. The directions are orthogonal to the rows that are not
separated, so they reveal those too if there are few. `redact_model` replaces the cone with a superset that
depends only on the signs of the coefficients and on factor levels. Every limit that the superset determines
is also the exact cone's limit, so redaction can turn a prediction into NaN but never into another value.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats
from glmkit.design.basis import Basis
from glmkit.design.dependence import NO_DEPENDENCE, Dependence
from glmkit.model.degrees_of_freedom import ContrastDegreesOfFreedom
from glmkit.model.model import Model
from glmkit.model.thresholds import shift_cut_points
from glmkit.observations.metadata import ModelMetadata
from glmkit.separation.cone import Cone, find_separating_direction, normalize_rows
from glmkit.separation.recession import Directions, RecessionCone

_RELATIVE_TOLERANCE = 1e-10  # a difference below this fraction of its operands is rounding error
_FACE_DECIMALS = 13  # faces of the same factor level differ by rounding errors, which depend on the row


def redact_model(model: Model) -> Model:
    """Return ``model`` with a recession cone, basis and coefficients that reveal no separated rows."""
    if model.recession is None or model.recession.cone.is_redacted:
        return model
    if model.metadata.family.has_thresholds:  # the limits to keep are those of the thresholds
        return shift_cut_points(_redact_parameters(shift_cut_points(model, -1.0)), 1.0)
    return _redact_parameters(model)


def _redact_parameters(model: Model) -> Model:
    assert model.recession
    (directions, cone), identity = model.recession, np.eye(len(model.signs) + model.auxiliary_count)
    contrasts, size = model.to_working_contrasts(identity), len(model.signs)
    signs = np.append(model.signs, model.recession.compute_signs(contrasts[size:]))
    vectors, faces = _reduce_to_echelon_form(directions.project_contrasts(contrasts).T, cone.faces)

    # A direction that depends on numeric values is replaced by the coordinate axes of its support.
    supports = (vectors[:, :size] != 0).reshape(len(vectors), *model.shape).any(axis=1)
    is_retained = _depends_only_on_levels(vectors, supports, model.metadata)
    is_axis = vectors[~is_retained].any(axis=0) | ((signs != 0) & ~vectors.any(axis=0))
    vectors = np.vstack([vectors[is_retained], identity[is_axis]])

    faces = faces[~faces[:, ~is_retained].any(axis=1)][:, is_retained]
    face_supports = (faces != 0).astype(float) @ supports[is_retained] > 0
    level_faces = faces[_depends_only_on_levels(faces, face_supports, model.metadata)]
    sign_faces = (vectors * signs).T[np.abs(signs) == 1]
    faces = np.vstack([np.pad(level_faces, [(0, 0), (0, int(is_axis.sum()))]), sign_faces])
    faces = np.unique(normalize_rows(faces).round(_FACE_DECIMALS) + 0.0, axis=0)

    model = _restore_model_columns(model, vectors[:, :size].any(axis=0).reshape(model.shape).any(axis=0))
    is_working, error_bound = (
        np.pad(~model.aliased, (0, model.auxiliary_count), constant_values=True),
        model.basis.rounding_error_bound,
    )
    vectors = vectors[:, is_working]
    # A finite prediction has a zero wherever a direction is an axis, so these entries are never used.
    is_unused = vectors[np.count_nonzero(vectors, axis=1) == 1].any(axis=0)
    return replace(
        model,
        coef=np.where(is_unused, 0.0, model.coef),
        covariance=model.covariance * np.outer(~is_unused, ~is_unused) + 0.0,  # + 0.0 clears the sign of zero
        contrast_df=model.contrast_df and _redact_components(model.contrast_df, is_unused),
        recession=RecessionCone(
            Directions(vectors, 10 * _RELATIVE_TOLERANCE * np.abs(vectors)),
            Cone(
                faces,
                find_separating_direction(faces, faces.sum(axis=0), error_bound)[1],
                error_bound,
                is_redacted=True,
            ),
        ),
    )


def _reduce_to_echelon_form(vectors: Floats, faces: Floats) -> tuple[Floats, Floats]:
    """Return the reduced row echelon basis of the span of ``vectors``, and ``faces`` in that basis.

    Pivots are taken from the last column, so each direction involves one column and its lower-order terms.
    """
    size = vectors.shape[1]
    augmented, has_pivot = np.hstack([vectors, faces.T]), np.zeros(len(vectors), bool)
    for column in reversed(range(size)):
        magnitudes = np.abs(augmented[:, column]) * ~has_pivot
        if not magnitudes.any():
            continue
        pivot = magnitudes.argmax()
        has_pivot[pivot] = True
        augmented[pivot] /= augmented[pivot, column]
        rows = np.setdiff1d(np.flatnonzero(augmented[:, column]), pivot)
        products = np.outer(augmented[rows, column], augmented[pivot])
        differences = augmented[rows] - products
        augmented[rows] = np.where(
            np.abs(differences) > _RELATIVE_TOLERANCE * np.abs(products), differences, 0
        )
    return augmented[:, :size], augmented[:, size:].T


def _depends_only_on_levels(vectors: Floats, supports: Bools, metadata: ModelMetadata) -> Bools:
    """Test which ``vectors`` describe levels of a single term. ``supports`` marks each one's model columns.

    The term is either a crossing of factors, or one indicator column, whose entries have equal magnitudes.
    """
    supports = supports.copy()
    if metadata.intercept is not None:
        supports[:, metadata.intercept] = False
    magnitudes = np.abs(vectors)
    maxima = magnitudes.max(axis=1, keepdims=True, initial=0)
    is_uniform = ((magnitudes == 0) | (magnitudes >= maxima * (1 - _RELATIVE_TOLERANCE))).all(axis=1)
    is_level = is_uniform & (supports.sum(axis=1) <= 1)
    if spec := metadata.spec:
        terms = [term for term in spec.terms if all(spec.factors[name].levels for name in term.factors)]
        for term in terms:
            is_outside = np.ones(supports.shape[1], bool)
            for other in terms:
                # The first term spans the constant: it is the intercept, or a factor with all its levels.
                if other is terms[0] or set(other.factors) <= set(term.factors):
                    is_outside[other.columns] = False
            is_level |= ~supports[:, is_outside].any(axis=1)
    return is_level & vectors.any(axis=1)


def _redact_components(contrast_df: ContrastDegreesOfFreedom, is_unused: Bools) -> ContrastDegreesOfFreedom:
    """Keep only the degrees of freedom of each unused parameter, and not its covariances."""
    components, indices = (
        contrast_df.components * np.outer(~is_unused, ~is_unused) + 0.0,
        np.flatnonzero(is_unused),
    )
    variances = contrast_df.components[:, indices, indices]
    components[:, indices, indices] = variances / variances.sum(axis=0)
    return replace(contrast_df, components=components)


def _restore_model_columns(model: Model, is_infinite: Bools) -> Model:
    """Change to a basis in which the columns marked ``is_infinite`` are not residualized.

    Their regressions can be dominated by the few rows that are nearest to the separating hyperplane.
    """
    old_basis, dependence = model.basis, model.basis.dependence
    is_retained = dependence.is_aliased | ~is_infinite[dependence.columns]
    if is_retained.all():
        return model
    dependence = Dependence._make(part[is_retained] for part in dependence)
    basis = Basis(old_basis.column_count, dependence if is_retained.any() else NO_DEPENDENCE)
    transform = np.kron(np.eye(model.shape[0]), basis.from_model(old_basis.to_model(np.eye(basis.rank), 1)))
    transform = linalg.block_diag(transform, np.eye(model.auxiliary_count))
    if contrast_df := model.contrast_df:
        components = transform.T @ contrast_df.components @ transform
        model = replace(model, contrast_df=replace(contrast_df, components=components))
    return replace(
        model, basis=basis, coef=model.coef @ transform, covariance=transform.T @ model.covariance @ transform
    )
