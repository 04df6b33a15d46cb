"""Predictions for a directory of files, written to another directory."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Unpack, cast

import pandas as pd

from glmkit._extras import require
from glmkit.dask.fragments import FileFragment, list_files, split_into_fragments
from glmkit.dask.scheduler import load_partitions
from glmkit.effects.prediction import PredictionOptions, build_empty_predictions, predict_table
from glmkit.effects.prediction_rows import read_prediction_rows, resolve_offset
from glmkit.errors import GlmkitError
from glmkit.files.atomic import StrPath
from glmkit.files.options import ReadKeywords, ReadOptions
from glmkit.formula.expression import list_variables
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.observations.metadata import ModelMetadata


def write_predictions(
    fit: BaseFit,
    pattern: StrPath,
    output: StrPath,
    *,
    scale: str = "response",
    interval: str | None = None,
    alpha: float = 0.05,
    offset: str | None = None,
    name: str = "predicted",
    **reading_options: Unpack[ReadKeywords],
) -> None:
    """Copy every row and column of the input files, and append the predictions.

    Parameters
    ----------
    fit : Fit
    pattern : str or path
        A directory or a glob of Parquet or CSV files.
    output : str or path
        A new or empty directory, which is created atomically. It gets a numbered file for each
        partition, in the input's order and format. On a cluster, every worker must be able to write there.
    scale, interval, alpha
        As in `Fit.predict`.
    offset : str, optional
        The column that holds the offset.
    name : str
        The name of the new column, or the prefix if there are several.
    **reading_options
        The keywords of `glmkit.files.read_table`.
    """
    model, metadata, files = fit.model, fit.model.metadata, list_files(pattern)
    columns, request = (
        list_prediction_inputs(metadata, offset),
        PredictionOptions.from_options(model, scale, interval, alpha),
    )
    options = ReadOptions(**add_model_types(reading_options, metadata))

    target, fragments = _resolve_output_directory(output, pattern, files), list(split_into_fragments(files))
    temporary_directory = target.with_name(f".glmkit-{os.urandom(6).hex()}.tmp")  # The same file system.
    offset_column = cast("str | None", resolve_offset(model, offset)) or None
    write = partial(_write_fragment, model, request, offset_column, name, columns, options)
    digits, delayed = max(len(str(len(fragments))), 5), require("dask", "dask").delayed
    try:
        temporary_directory.mkdir()
        jobs = [
            partial(write, fragment, temporary_directory / f"part-{i:0{digits}}")
            for i, fragment in enumerate(fragments)
        ]
        written = load_partitions([delayed(job, name="glmkit-write")() for job in jobs], str).map(
            lambda file, _: file
        )
        if not all(map(os.path.exists, written)):
            raise GlmkitError(f"The workers wrote to their own {output}. Name a directory that they share.")
        if target.exists():
            target.rmdir()
        temporary_directory.rename(target)
    except OSError as error:
        raise _build_write_error(output, error) from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _resolve_output_directory(output: StrPath, pattern: StrPath, files: list[Path]) -> Path:
    target, source = (Path(os.path.expanduser(path)).resolve() for path in (output, pattern))
    if target.is_relative_to(source) or any(file.resolve().is_relative_to(target) for file in files):
        raise GlmkitError(f"{output} is also an input, or lies within one. Choose another output directory.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise GlmkitError(
            f"{output} exists, and is not an empty directory. Remove it, or choose another name."
        )
    return target


def _build_write_error(path: StrPath, error: OSError) -> GlmkitError:
    return GlmkitError(
        f"Cannot write {path}: {error.strerror or error}. Name a new directory within one that exists, is "
        "writable, and is shared with any cluster's workers."
    )


def list_prediction_inputs(metadata: ModelMetadata, offset: str | None) -> list[str]:
    """Return the columns that predictions need."""
    offsets = [name for name in [offset or metadata.offset] if isinstance(name, str)]
    if metadata.spec is None:
        if not metadata.named_columns:
            raise GlmkitError("The model was fitted to an array with no column names. Predict in Python.")
        return list(dict.fromkeys([*metadata.reported_names, *offsets]))
    offsets += [name for expression in metadata.spec.offsets.values() for name in list_variables(expression)]
    return list(dict.fromkeys([*metadata.spec.variables, *offsets]))


def add_model_types(options: ReadKeywords, metadata: ModelMetadata) -> ReadKeywords:
    """Return `options` with the model's column types, so that a label such as "1" or "NA" stays a label."""
    if (spec := metadata.spec) is None:
        return {**options, "numeric_columns": metadata.reported_names}
    variables = {**spec.variables, **spec.offset_variables}
    known_levels = {name: list(map(str, variables.get(name) or ())) for name in spec.text_columns}
    numeric_columns = [name for name in list_prediction_inputs(metadata, None) if name not in known_levels]
    return {**options, "known_levels": known_levels, "numeric_columns": numeric_columns}


def _write_fragment(
    model: Model,
    request: PredictionOptions,
    offset: str | None,
    name: str,
    columns: list[str],
    options: ReadOptions,
    fragment: FileFragment,
    stem: Path,
) -> Path:
    input_table, values = fragment.read_rows(columns, options)
    names = list(input_table.columns) if isinstance(input_table, pd.DataFrame) else input_table.column_names
    predictions = build_empty_predictions(model, request)
    if len(input_table):
        cases = read_prediction_rows(model, values, values[offset] if offset else None)
        predictions = predict_table(model, cases, request)
    prediction_columns = format_prediction_columns(predictions, name)
    if duplicate_names := set(prediction_columns.columns).intersection(names):
        raise GlmkitError(
            f"{fragment.path} already has a column {min(duplicate_names)!r}. Give another --name."
        )
    try:
        if isinstance(input_table, pd.DataFrame):
            pd.concat([input_table, prediction_columns], axis=1).to_csv(
                path := stem.with_suffix(".csv"), index=False
            )
        else:
            for column in prediction_columns.columns:
                input_table = input_table.append_column(column, [prediction_columns[column].to_numpy()])
            require("pyarrow.parquet", "files").write_table(input_table, path := stem.with_suffix(".parquet"))
    except OSError as error:
        raise _build_write_error(stem.parent.parent, error) from error
    return path


def format_prediction_columns(predictions: pd.Series | pd.DataFrame, name: str) -> pd.DataFrame:
    """Name the columns of `predictions`, as in predicted, predicted_conf_low or predicted_conf_low_yes."""
    if isinstance(predictions, pd.Series):
        return predictions.to_frame(name)
    keys = [key if isinstance(key, tuple) else (key,) for key in predictions.columns]
    names = ["_".join([name, *map(str, key[key[0] == "estimate" :])]) for key in keys]
    return predictions.set_axis(names, axis="columns")
