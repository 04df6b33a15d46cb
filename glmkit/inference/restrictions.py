"""Restrictions on a model's own coefficients, converted to its working basis."""

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.model.model import Model
from glmkit.profile.restriction import Restriction


def restrict_contrasts(model: Model, contrasts: Floats, values: Floats) -> Restriction:
    """Fix independent contrasts of the coefficients. What an aliased column can satisfy restricts nothing."""
    if alias_count := len(model.basis.aliased) * model.shape[0]:
        shaped, aliases = contrasts.reshape(len(contrasts), *model.shape), model.basis.aliases.T
        components = shaped @ aliases
        components[np.abs(components) <= 1e-8 * (np.abs(shaped) @ np.abs(aliases))] = 0
        contrasts, values = Restriction(contrasts, values).remove_null_space(
            components.reshape(len(values), alias_count)
        )
    return Restriction(model.to_working_contrasts(contrasts), values)


def drop_columns(model: Model, is_dropped: Bools) -> Restriction:
    """Return the model without some of its columns, in every linear predictor."""
    indices = np.flatnonzero(np.tile(is_dropped, model.shape[0]))
    contrasts = indices[:, None] == np.arange(len(is_dropped) * model.shape[0])
    return restrict_contrasts(model, contrasts.astype(float), np.zeros(len(indices)))
