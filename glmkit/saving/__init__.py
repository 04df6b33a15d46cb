"""Serialization of a fit as JSON. A file's content is validated as data, and never executed."""

import json
import zlib

from glmkit._version import __version__
from glmkit.errors import GlmkitError
from glmkit.files.atomic import StrPath, expand_path, write_atomically
from glmkit.model.base_fit import BaseFit
from glmkit.saving.migrations import CURRENT_VERSION, migrate_document
from glmkit.saving.model import decode_model, encode_model
from glmkit.saving.redaction import redact_model
from glmkit.saving.results import decode_results, encode_results
from glmkit.saving.values import Json, to_strict_json

FORMAT_NAME = "glmkit model"


def save(
    fit: BaseFit, path: StrPath, *, include_separation_faces: bool = False, include_groups: bool = False
) -> None:
    """Write the model as JSON, without its training rows. `glmkit.load` reads it.

    Parameters
    ----------
    path : str or path
        Written atomically: a failure leaves any earlier file unchanged.
    include_separation_faces : bool
        For a separated fit, also write the faces of its recession cone, **from which training rows can
        be recovered**. Without them, the loaded fit predicts the rows that its coefficients and factor
        levels determine, and gives NaN with a warning for the others.
    include_groups : bool
        For a random intercept, also write **each group's identifier** and effect, which conditional
        predictions need.

    Raises
    ------
    GlmkitError
        If the family, or a function in the formula, is user-defined. Pickle such a fit.
    """
    write_atomically(
        path, dumps(fit, include_separation_faces=include_separation_faces, include_groups=include_groups)
    )


def load[AnyFit: BaseFit](path: StrPath, fit_type: type[AnyFit]) -> AnyFit:
    """Read a file that `save` wrote, in any format version up to the current one."""
    document = _read_document(path)
    try:
        if document["checksum"] != compute_checksum(document):
            raise ValueError("its content does not match its checksum")
        migrate_document(document)
        model = decode_model(document["model"])
        fit = fit_type(model, results=decode_results(document["results"], model))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).split(". ")[0]
        raise GlmkitError(f"{path} is damaged: {reason.rstrip('.')}. Save the model again.") from None
    return fit


def dumps(fit: BaseFit, *, include_separation_faces: bool = False, include_groups: bool = False) -> bytes:
    """Return the bytes that `save` writes."""
    model = fit.model if include_separation_faces else redact_model(fit.model)
    document: Json = {"format": FORMAT_NAME, "version": CURRENT_VERSION, "glmkit": __version__}
    document |= to_strict_json({"model": encode_model(model), "results": encode_results(fit, include_groups)})
    document["checksum"] = compute_checksum(document)
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def compute_checksum(document: Json) -> int:
    """Compute a CRC-32, since a corrupted digit would leave a valid file with different predictions."""
    return zlib.crc32(json.dumps([document["model"], document["results"]], sort_keys=True).encode())


def _read_document(path: StrPath) -> Json:
    file_path = expand_path(path)
    try:
        document = json.loads(file_path.read_bytes())
    except OSError as error:
        raise GlmkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError, RecursionError:
        document = None
    is_model = isinstance(document, dict) and document.get("format") == FORMAT_NAME
    if not is_model or type(version := document.get("version")) is not int or version < 1:
        raise GlmkitError(f"{path} is not a saved model, or is damaged. Write one with fit.save or --save.")
    if version > CURRENT_VERSION:
        raise GlmkitError(
            f"{path} is in format {version}, and glmkit {__version__} reads formats 1 to {CURRENT_VERSION}. "
            "Install a newer glmkit, or fit the model again."
        )
    return document
