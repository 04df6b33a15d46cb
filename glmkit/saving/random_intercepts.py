"""Encoding of a random intercept. Group identifiers are written only on request."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.inference.group_effects import GroupEffects, get_group_effects
from glmkit.inference.group_variance import get_zero_statistic, group_variation
from glmkit.model.base_fit import BaseFit
from glmkit.model.cache import ResultCache
from glmkit.model.model import Model
from glmkit.model.random_intercept import RandomIntercept, StrataDegreesOfFreedom
from glmkit.saving.values import Json, decode_count, decode_matrix, decode_number, decode_tuple, decode_vector


def encode_random_intercept(model: Model) -> dict[str, Json] | None:
    if model.random_intercept is None:
        return None
    section: dict[str, Json] = {
        "sd": model.random_intercept.sd,
        "n_groups": model.random_intercept.group_count,
    }
    if isinstance(df := model.contrast_df, StrataDegreesOfFreedom):
        section["df"] = {"components": df.components, "between": df.between_df, "within": df.within_df}
    return section


def decode_random_intercept(section: Json, model: Model) -> Model:
    """Return ``model`` with the random intercept that ``section`` describes, if there is one."""
    if section is None:
        return model
    if model.metadata.grouping is None:
        raise ValueError("its random intercept has no grouping term")
    model = replace(
        model,
        random_intercept=RandomIntercept(decode_number(section["sd"]), decode_count(section["n_groups"])),
    )
    if (df := section.get("df")) is None:
        return model
    between, within = (decode_matrix(rows, len(model.coef), len(model.coef)) for rows in df["components"])
    contrast_df = StrataDegreesOfFreedom(
        np.array([between, within]), decode_number(df["between"]), decode_number(df["within"])
    )
    return replace(model, contrast_df=contrast_df)


def encode_group_results(fit: BaseFit, include_groups: bool) -> dict[str, Json] | None:
    """Encode the test, the intervals that are computed, and if ``include_groups`` each group's effect."""
    effects = _encode_effects(get_group_effects(fit)) if include_groups else None
    if fit.model.random_intercept is None or fit.model.pooling:
        return None
    group_variation(fit)
    bounds = [
        (key[1], rows)
        for key, rows in fit.results.items()
        if isinstance(key, tuple) and key[0] == "group_bounds"
    ]
    return {"statistic": get_zero_statistic(fit), "bounds": bounds, "effects": effects}


def decode_group_results(section: Json, model: Model) -> ResultCache:
    results = ResultCache()
    if section is None:
        return results
    results["group_statistic"] = decode_number(section["statistic"])
    for alpha, rows in section["bounds"]:
        results["group_bounds", decode_number(alpha)] = decode_matrix(rows, 2, 2)
    if (effects := section["effects"]) is not None:
        assert model.metadata.grouping is not None
        levels = [list(decode_tuple(values, str, int, float, bool)) for values in effects["labels"]]
        labels = pd.MultiIndex.from_arrays(levels, names=list(model.metadata.grouping.expressions))
        if not labels.is_unique:
            raise ValueError("its group identifiers are not distinct")
        results["group_effects"] = GroupEffects(
            labels if len(levels) > 1 else labels.get_level_values(0),
            decode_vector(effects["values"], len(labels)),
            decode_vector(effects["errors"], len(labels)),
        )
    return results


def _encode_effects(effects: GroupEffects) -> dict[str, Json]:
    labels = [effects.labels.get_level_values(level).tolist() for level in range(effects.labels.nlevels)]
    if not all(isinstance(label, str | int | float) for values in labels for label in values):
        raise GlmkitError("Only text and numbers can be saved as group identifiers. Convert them, and refit.")
    return {"labels": labels, "values": effects.values, "errors": effects.errors}
