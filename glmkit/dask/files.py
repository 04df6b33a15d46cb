"""Dask tables from directories of Parquet or CSV files, and connections to a cluster."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from glmkit._extras import require
from glmkit.dask.fragments import FileFragment, list_files, split_into_fragments
from glmkit.dask.writing import write_predictions
from glmkit.errors import GlmkitError
from glmkit.files.atomic import StrPath
from glmkit.files.options import ReadKeywords, ReadOptions

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client

__all__ = ["connect", "read_partitions", "write_predictions"]


def _read_fragment(fragment: FileFragment, options: ReadOptions, columns: Sequence[str]) -> pd.DataFrame:
    frame = fragment.read_values(columns, options)
    # Labels that differ only in case may be in different files, so the fit checks the merged levels.
    frame.attrs["letter_case"] = options.letter_case or "refuse"
    return frame


def read_partitions(
    pattern: StrPath, columns: Collection[str] | None = None, **reading_options: Unpack[ReadKeywords]
) -> DataFrame:
    """Read a directory or a glob of Parquet or CSV files lazily, with the checks of `read_table`.

    Parameters
    ----------
    pattern : str or path
        A directory, or a glob such as ``"claims/2024-*.parquet"``.
    columns : collection of str, optional
        By default, those of the first file. Either way, a fit reads only the ones that it needs.
    **reading_options
        The keywords of `glmkit.files.read_table`.

    Returns
    -------
    dask.dataframe.DataFrame
        For `glm`, with a partition for each text file or run of Parquet row groups. Its declared types
        are placeholders, since a text file's are known only once it is read.
    """
    dask, dd = require("dask", "dask"), require("dask.dataframe", "dask")
    options, fragments = ReadOptions(**reading_options), list(split_into_fragments(list_files(pattern)))
    names = fragments[0].read_names(options) if columns is None else list(columns)
    meta = pd.DataFrame(columns=names, dtype=float)
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            _read_fragment, fragments, options=options, columns=names, meta=meta, enforce_metadata=False
        )


@contextmanager
def connect(address: str | None) -> Iterator[Client | None]:
    """Within this context, work goes to the cluster whose scheduler is at ``address``.

    Parameters
    ----------
    address : str or None
        Such as ``"tcp://127.0.0.1:8786"``. With None, work stays in this process.

    Yields
    ------
    distributed.Client or None
    """
    if address is None:
        yield None
        return
    try:
        client = require("distributed", "dask").Client(address)
    except GlmkitError:
        raise
    except (OSError, ValueError) as error:
        raise GlmkitError(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. Give the address that "
            "'dask scheduler' prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield client
