"""Upgrades of a parsed file from each format version to the next.

A new optional `Field` needs no migration. A key that is renamed, removed or reinterpreted needs one.
"""

from glmkit.saving.values import Json

_VERSION_1_DISPERSION_FAMILIES = ("gaussian", "gamma", "inverse_gaussian", "quasipoisson", "quasibinomial")


def _migrate_version_1(document: Json) -> None:
    """Rename keys, and spell out what the names of the method and the family implied."""
    model = document["model"]
    model["diagnostics"] = [["note", caveat]] if (caveat := model.pop("caveat")) else []
    name = model["method"]
    is_shrunk = name.startswith("ridge") or "label smoothing" in name
    model["method"] = [
        name,
        not is_shrunk,
        name in ("maximum likelihood", "Firth"),
        is_shrunk or name == "Firth",
    ]
    has_dispersion = model["family"]["name"] in _VERSION_1_DISPERSION_FAMILIES
    df_resid = None if model["n_parameters"] is None else model["nobs"] - model["n_parameters"]
    model["df_test"] = df_resid if has_dispersion else "inf"
    if (basis := model["basis"]) is not None:
        basis["is_aliased"], basis["error_amplification"] = basis.pop("vanishes"), basis.pop("noise")
    if (recession := model["recession"]) is not None:
        recession["error_bounds"], recession["interior_point"] = (
            recession.pop("slop"),
            recession.pop("inside"),
        )
        recession["is_redacted"] = False  # version 1 always stored the exact cone


_MIGRATIONS = (_migrate_version_1,)
CURRENT_VERSION = len(_MIGRATIONS) + 1


def migrate_document(document: Json) -> None:
    """Upgrade ``document`` in place to `CURRENT_VERSION`."""
    for migrate in _MIGRATIONS[document["version"] - 1 :]:
        migrate(document)
