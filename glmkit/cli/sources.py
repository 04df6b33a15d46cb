"""Input selection, and checks that no output overwrites an input."""

import glob
import os
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatch
from pathlib import Path

from glmkit.errors import GlmkitError
lazy from glmkit.dask.files import connect

_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")


def is_partitioned(args: Namespace) -> bool:
    """Return whether Dask reads the table in partitions."""
    path = os.path.expanduser(args.file)
    return bool(args.scheduler) or os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path))


def connect_cluster(args: Namespace) -> AbstractContextManager[object]:
    if not args.scheduler:
        return nullcontext()
    return connect(args.scheduler)


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Validate the output paths before the fit starts."""
    output_paths = set()
    for name in filter(None, outputs):
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if path in output_paths:
            raise GlmkitError(f"{name} is named for two outputs. Give each its own name.")
        if (suffix := Path(name).suffix).lower() in _COMPRESSED_SUFFIXES:
            raise GlmkitError(
                f"Output is not compressed. Remove {suffix} from {name}, and compress it later."
            )
        if not os.path.isdir(path.parent):
            raise GlmkitError(f"Cannot write {name}: there is no directory {path.parent}. Create it first.")
        try:
            path.stat()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise GlmkitError(f"Cannot write {name}: {error.strerror}. Choose another name.") from error
        if path.is_file() and any(_contains_file(source, path) for source in inputs):
            raise GlmkitError(f"{name} is also an input, and would be lost. Choose another output name.")
        if source := next((source for source in inputs if _would_contain_file(source, path)), None):
            raise GlmkitError(f"{name} would become part of the input {source}. Write it somewhere else.")
        output_paths.add(path)


def _contains_file(source: str, path: Path) -> bool:
    if source == "-":
        return os.path.samestat(os.fstat(0), path.stat())
    source = os.path.expanduser(source)
    if os.path.isdir(source):
        return path.is_relative_to(os.path.realpath(source))
    files = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    return any(map(path.samefile, filter(os.path.exists, files)))


def _would_contain_file(source: str, path: Path) -> bool:
    """Return whether the directory or glob `source` would include `path` once it exists."""
    source = os.path.expanduser(source)
    if os.path.exists(source) or not glob.has_magic(source):
        return os.path.isdir(source) and path.is_relative_to(os.path.realpath(source))

    def expand_glob(pattern: str) -> list[str]:
        return list(map(os.path.realpath, glob.glob(pattern, recursive=True)))

    pattern = os.path.join(glob.escape(os.getcwd()), source)
    directory_pattern, name_pattern = os.path.split(pattern)
    is_matched = fnmatch(path.name, name_pattern) and str(path.parent) in expand_glob(directory_pattern)
    return is_matched or any(map(path.is_relative_to, filter(os.path.isdir, expand_glob(pattern))))
