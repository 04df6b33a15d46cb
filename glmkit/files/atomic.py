"""Atomic file replacement: the target is either complete or unchanged."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from glmkit.errors import GlmkitError

StrPath = str | os.PathLike[str]


def expand_path(path: StrPath) -> Path:
    """Validate the type of ``path``, and expand a leading ``~``."""
    if not isinstance(path, str | os.PathLike):
        raise GlmkitError(f"The path must be a str or a pathlib.Path, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def write_atomically(
    path: StrPath, data: bytes | Iterable[bytes], *, never_over: Iterable[StrPath] = ()
) -> None:
    """Write ``data`` to ``path``, so that a failure leaves any earlier file as it was.

    Parameters
    ----------
    path : str or path
        Where to write. A symbolic link is followed, and an existing file keeps its permissions.
    data : bytes or iterable of bytes
        The content, whole or in parts.
    never_over : iterable of paths
        Input files, which must not be replaced under any of their names.
    """
    target, parts = expand_path(path), [data] if isinstance(data, bytes | bytearray) else data
    try:
        if target.exists():
            if any(os.path.exists(source) and target.samefile(source) for source in never_over):
                raise GlmkitError(f"{path} is also an input, and would be lost. Choose another output name.")
            if not target.is_file():
                # A pipe or a device must be written to, not replaced; a directory fails here.
                with target.open("wb") as file:
                    file.writelines(parts)
                return
        _replace_file(target.resolve(), parts)
    except OSError as error:
        raise GlmkitError(
            f"Cannot write {path}: {error.strerror}. Name a file in a directory that exists and is writable."
        ) from error


def _replace_file(target: Path, parts: Iterable[bytes]) -> None:
    # In the directory of `target`, because a rename is atomic only within one file system.
    temporary_path = target.with_name(f".glmkit-{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
