"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType

from glmkit.errors import GlmkitError


class MissingExtraError(GlmkitError, ImportError):
    """A feature needs a library that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or raise an error that names the extra that installs it.

    Parameters
    ----------
    module : str
        The name to import, such as ``"pyarrow.parquet"``.
    extra : str
        The extra of glmkit that installs it, such as ``"files"``.

    Returns
    -------
    module
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the extra glmkit[{extra}]. From a clone of glmkit, "
            f"run: pip install '.[{extra}]'"
        ) from error
