"""Scanned columns in files: tables, Parquet and PLINK .bed. Rows are matched by ID, never by position."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._extras import require
from glmkit._typing import Ints
from glmkit.dask.fragments import list_files
from glmkit.errors import GlmkitError
from glmkit.files.formats import open_reader
from glmkit.files.options import ReadOptions
from glmkit.files.typed_formats import ParquetReader
from glmkit.scan.columns import ColumnBlock, ColumnSource, convert_column

type NameFilter = Callable[[str], bool]


class ColumnFile(NamedTuple):
    """One file's IDs and columns. The values stay on disk if its format allows that."""

    path: Path
    ids: pd.Index[Any]
    annotations: pd.DataFrame  # indexed by column name
    # Reads rows and columns by index: an array from a .bed file, and a list of columns from a table.
    read_values: Callable[[Ints, Ints], Any]


def open_column_files(
    pattern: str, id_column: str, is_selected: NameFilter, options: ReadOptions
) -> list[ColumnFile]:
    """Open a file, a directory or a glob. The IDs of a .bed file are the individual IDs of its .fam file."""
    path = Path(os.path.expanduser(pattern)).absolute()
    is_single = path.is_file() or not (path.is_dir() or glob.has_magic(pattern))
    if path.suffix.lower() == ".bed":
        paths = [path] if is_single else sorted(map(Path, glob.glob(str(path), recursive=True)))
        files = [_open_bed(each, is_selected) for each in paths]
    else:
        options = replace(options, as_text=[*options.as_text, id_column])
        files = [
            _open_table(each, id_column, is_selected, options)
            for each in ([path] if is_single else list_files(path))
        ]
    if not any(len(file.annotations) for file in files):
        raise GlmkitError(f"{pattern} has no columns to scan. Check its name, and any --columns.")
    return files


def convert_ids(values: Any, source: object) -> pd.Index[Any]:
    """Return IDs as text, with NaN for the missing ones. Duplicates are an error."""
    ids = pd.Index(np.asarray(values, object)).astype("str")
    if len(duplicates := ids[ids.duplicated() & ids.notna()]):
        raise GlmkitError(
            f"The ID {duplicates[0]!r} occurs more than once in {source}. Give each row its own ID."
        )
    return ids


def match_rows(files: Sequence[ColumnFile], ids: pd.Index[Any]) -> tuple[ColumnSource, pd.DataFrame]:
    """Return the files' columns with one row for each of ``ids``, and the columns' annotations.

    Tables that have a column in common each hold some of its rows. A row that none holds is missing.
    """
    row_maps = [_locate_ids(file.ids, ids) for file in files]
    annotations = pd.concat([file.annotations for file in files])
    owners = np.arange(len(files)).repeat([len(file.annotations) for file in files])
    positions = np.concatenate([np.arange(len(file.annotations)) for file in files])
    if files[0].path.suffix.lower() == ".bed":  # variants can share a name, such as "."
        read_variants = partial(_read_variants, files, row_maps, owners, positions)
        return ColumnSource(annotations.index, len(ids), read_variants, item_size=4), annotations

    locations = defaultdict(list)
    for name, owner, position in zip(annotations.index, owners.tolist(), positions.tolist()):
        locations[name].append((owner, position))
    for sharing, name in {
        tuple(owner for owner, _ in each): name for name, each in locations.items()
    }.items():
        if (counts := np.sum([row_maps[owner] >= 0 for owner in sharing], axis=0)).max() > 1:
            raise GlmkitError(
                f"Several files give the column {name!r} for the ID {ids[int(counts.argmax())]!r}. Remove "
                "the duplicates, or select other columns with --columns."
            )
    names = pd.Index(list(locations))
    read_tables = partial(_read_tables, files, row_maps, list(locations.values()))
    return ColumnSource(names, len(ids), read_tables), pd.DataFrame(index=names)


def _locate_ids(file_ids: pd.Index[Any], ids: pd.Index[Any]) -> Ints:
    """Return the file's row for each of ``ids``, or -1."""
    rows = np.flatnonzero(file_ids.notna())
    return np.append(rows, -1)[file_ids[rows].get_indexer(ids)]


def _read_variants(
    files: Sequence[ColumnFile], row_maps: Sequence[Ints], owners: Ints, positions: Ints, part: slice
) -> ColumnBlock:
    owners, positions = owners[part], positions[part]
    block = np.empty((len(owners), len(row_maps[0])), np.float32)
    for owner in np.unique(owners).tolist():
        rows, indices = row_maps[owner], np.flatnonzero(owners == owner)
        output = block[indices[0] : indices[-1] + 1]
        output[:] = files[owner].read_values(np.maximum(rows, 0), positions[indices]).T
        output[:, rows < 0] = np.nan
    return block


def _read_tables(
    files: Sequence[ColumnFile],
    row_maps: Sequence[Ints],
    locations: Sequence[list[tuple[int, int]]],
    part: slice,
) -> ColumnBlock:
    requests: dict[int, dict[int, int]] = defaultdict(dict)
    for index, column_locations in enumerate(locations[part]):
        for owner, position in column_locations:
            requests[owner][index] = position
    parts, errors = defaultdict(list), {}
    for owner, positions in requests.items():
        matched = np.flatnonzero(row_maps[owner] >= 0)
        columns = files[owner].read_values(row_maps[owner][matched], np.array(list(positions.values())))
        for index, column in zip(positions, columns):
            if isinstance(column, GlmkitError):
                errors[index] = column
            else:
                parts[index].append(column.set_axis(matched))
    rows = pd.RangeIndex(len(row_maps[0]))
    return [
        errors.get(index) or convert_column(pd.concat(parts[index]).reindex(rows), parts[index][0].name)
        for index in range(len(locations[part]))
    ]


def _open_table(path: Path, id_column: str, is_selected: NameFilter, options: ReadOptions) -> ColumnFile:
    read_values: Callable[[Ints, Ints], object]
    with open_reader(path, [id_column], options) as reader:
        names = [name for name in reader.names if name and name != id_column and is_selected(name)]
        if isinstance(reader, ParquetReader):
            names = [name for name in names if not name.startswith("__index_level_")]
            frame, read_values = reader.read_values([id_column]), partial(_read_parquet, path, names, options)
        else:
            frame = reader.read_values([id_column, *names])
            read_values = partial(_take_cells, frame[names])
    return ColumnFile(path, convert_ids(frame[id_column], path), pd.DataFrame(index=names), read_values)


def _take_cells(frame: pd.DataFrame, rows: Ints, columns: Ints) -> list[pd.Series[Any]]:
    return [column for _, column in frame.iloc[rows, columns].items()]


def _read_parquet(
    path: Path, names: Sequence[str], options: ReadOptions, rows: Ints, columns: Ints
) -> list[pd.Series[Any] | GlmkitError]:
    """Read each column, or its error: this runs during the scan, which one bad column must not stop."""

    def read_columns(requested: list[str]) -> list[pd.Series[Any] | GlmkitError]:
        try:
            frame = reader.read_values(requested)
        except GlmkitError as error:
            half = len(requested) // 2
            return read_columns(requested[:half]) + read_columns(requested[half:]) if half else [error]
        return [column for _, column in frame[requested].iloc[rows].items()]

    with open_reader(path, [], options) as reader:
        return read_columns([names[index] for index in columns.tolist()])


def _open_bed(path: Path, is_selected: NameFilter) -> ColumnFile:
    with _translate_bed_errors(path), require("bed_reader", "genetics").open_bed(path) as bed:
        annotations = pd.DataFrame(
            {
                "chromosome": bed.chromosome,
                "position": bed.bp_position,
                "counted_allele": bed.allele_1,
                "other_allele": bed.allele_2,
            },
            pd.Index(bed.sid),
        )
        ids, shape = convert_ids(bed.iid, path.with_suffix(".fam")), bed.shape
    selected = np.flatnonzero([is_selected(name) for name in annotations.index])
    return ColumnFile(path, ids, annotations.iloc[selected], partial(_read_bed, path, shape, selected))


def _read_bed(path: Path, shape: tuple[int, int], selected: Ints, rows: Ints, columns: Ints) -> Any:
    """Read the counts of the first allele of the .bim file, with NaN for missing genotypes."""
    open_bed = require("bed_reader", "genetics").open_bed
    with _translate_bed_errors(path), open_bed(path, *shape, count_A1=True) as bed:
        return bed.read((rows, selected[columns]), dtype="float32")


@contextmanager
def _translate_bed_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except GlmkitError:
        raise
    except (OSError, ValueError, IndexError) as error:
        raise GlmkitError(
            f"Cannot read {path}: {str(error).rstrip('.')}. It must be a complete PLINK 1 .bed file, with "
            "its .bim and .fam files beside it."
        ) from error
