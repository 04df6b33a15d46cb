"""Separation: constraints that a model can satisfy perfectly, and the model that is left in the limit.

The likelihood's supremum is the fit to the other rows (Albert and Anderson 1984; Geyer 2009). Only a
likelihood's `SeparationConstraints` are used, so every likelihood has the same diagnosis.
"""

from functools import cached_property

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.objectives.likelihood import ConstraintIndices, Likelihood
from glmkit.objectives.objective import Objective, SubspaceObjective
from glmkit.separation.cone import find_separating_direction, normalize_rows
from glmkit.separation.null_space import ConstraintSystem, Faces, NullSpace, get_marks
from glmkit.separation.recession import RecessionCone
from glmkit.tolerances import SEPARATION_CANDIDATE_DISTANCE


class LimitingModel:
    """The model that is left when the ``separated`` constraints have gone to infinity.

    ``interior_point`` is a guess at a direction inside the cone, which usually saves a linear program.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        separated: ConstraintIndices,
        interior_point: Floats,
        system: ConstraintSystem | None = None,
        null_space: NullSpace | None = None,
    ) -> None:
        self.full_likelihood, self.separated, self.interior_point = likelihood, separated, interior_point
        self.system = system or ConstraintSystem(likelihood.build_separation_constraints())
        self.likelihood = likelihood.exclude_constraints(separated)
        self.null_space = null_space or self.system.find_null_space(self.system.mark_constraints(separated))
        self.free = np.delete(np.arange(likelihood.layout.parameter_count), self.null_space.pivots)
        self.objective = self.restrict(self.likelihood)

    def with_likelihood(self, likelihood: Likelihood) -> LimitingModel:
        """Return the limit of a likelihood that has the same separation constraints, such as another θ's."""
        return LimitingModel(likelihood, self.separated, self.interior_point, self.system, self.null_space)

    def restrict(self, objective: Objective) -> SubspaceObjective:
        """Fix at zero the parameters that the remaining rows do not determine."""
        return SubspaceObjective(objective, self.free, self.likelihood.layout.parameter_count)

    def reduce(self, coef: Floats) -> Floats:
        """Return the parameters of `objective` that fit the remaining rows as ``coef`` does."""
        directions, pivots = self.null_space
        return (coef - coef[..., pivots] @ directions.vectors)[..., self.free]

    @cached_property
    def _faces(self) -> tuple[Faces, Floats]:
        """The faces, tightest first, and a direction inside them all."""
        faces = self.system.build_faces(self.null_space, self.system.mark_constraints(self.separated))
        guess = faces.compute_coordinates(self.interior_point)
        _, direction = find_separating_direction(faces.vectors, guess, self.system.basis.rounding_error_bound)
        order = np.argsort(faces.vectors @ direction)
        vector_index = np.argsort(order)[faces.vector_index]
        return faces._replace(vectors=faces.vectors[order], vector_index=vector_index), direction

    @cached_property
    def recession(self) -> RecessionCone:
        (faces, interior_point), layout = self._faces, self.system.layout
        return RecessionCone.from_faces(
            faces.null_space.directions, faces.vectors, interior_point, layout.basis, layout.predictor_count
        )

    def apply_constraints(self, contrasts: Floats) -> LimitingModel:
        """Return the limiting model when these contrasts are fixed, and cannot go to infinity."""
        faces, (directions, cone) = self._faces[0], self.recession
        vectors = normalize_rows(directions.project_contrasts(contrasts))
        if not vectors.any():
            return self
        is_fixed = np.zeros(len(cone.faces), bool)
        if len(vectors) == 1:  # the faces that add up to the contrast must stay at zero with it
            support, residual = cone.decompose(vectors[0] * np.sign(vectors[0] @ cone.interior_point))
            is_fixed[support] = np.allclose(residual, 0, atol=1e-9)
        is_fixed = np.append(is_fixed, np.ones(len(vectors), bool))
        is_separable, direction = find_separating_direction(
            np.vstack([cone.faces, vectors]), cone.interior_point, cone.error_bound, is_fixed
        )
        separated = faces.constraints.take(is_separable[faces.vector_index])
        return LimitingModel(self.full_likelihood, separated, direction @ directions.vectors, self.system)


def detect_separation(
    likelihood: Likelihood, coef: Floats, known: LimitingModel | None
) -> LimitingModel | None:
    """Search the constraints that ``coef`` almost satisfies perfectly for separation beyond the ``known``."""
    system = known.system if known else ConstraintSystem(likelihood.build_separation_constraints())
    family, dataset = system.family, system.dataset
    stored_coef = dataset.coding.expand_coefficients(system.layout.get_coefficients(coef[None]))
    separated = known.separated if known else ConstraintIndices(np.zeros(0, int), np.zeros(0, int))

    def mark_candidates(chunk: Chunk) -> Chunk:
        is_known = separated.build_mask(chunk, family.constraint_count)
        distance = family.compute_boundary_distance(
            chunk.y, chunk.compute_predictor(stored_coef)[0], is_known
        )
        is_inequality = family.build_separation_constraints(chunk.y)[1]
        return chunk._replace(separated=is_inequality & (distance < SEPARATION_CANDIDATE_DISTANCE) | is_known)

    candidates = dataset.transform_chunks(mark_candidates)
    [candidate_count] = candidates.sum_chunks(lambda chunk: (np.count_nonzero(get_marks(chunk)),))
    if candidate_count == len(separated.rows):
        return None
    null_space = system.find_null_space(candidates)
    if not len(null_space.pivots):
        return None
    faces = system.build_faces(null_space, candidates)
    guess = faces.compute_coordinates(coef)
    is_separable, direction = find_separating_direction(
        faces.vectors, guess, system.basis.rounding_error_bound
    )
    constraints = faces.constraints.take(is_separable[faces.vector_index])
    if len(constraints.rows) <= len(separated.rows):
        return None
    # If no direction changes the other candidates, they leave the null space as it is.
    known_null_space = None if faces.vectors[~is_separable].any() else null_space
    interior_point = direction @ faces.null_space.directions.vectors
    return LimitingModel(likelihood, constraints, interior_point, system, known_null_space)
