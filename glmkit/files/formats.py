"""Selection of the reader for a file's format and compression."""

import bz2
import gzip
import lzma
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from glmkit.errors import GlmkitError
from glmkit.files.atomic import StrPath, expand_path
from glmkit.files.delimited import DelimitedReader
from glmkit.files.excel import open_worksheet
from glmkit.files.options import ReadOptions
from glmkit.files.readstat import ReadStatReader, StataReader, XportReader
from glmkit.files.records import decode_text
from glmkit.files.typed_formats import FeatherReader, ParquetReader, TypedReader

EXCEL_SUFFIXES = (".xlsx", ".xlsm")
TYPED_READERS: dict[str, Callable[[Path | bytes, str, ReadOptions], TypedReader]] = {
    **dict.fromkeys((".parquet", ".pq"), ParquetReader),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), FeatherReader),
    **dict.fromkeys((".sav", ".zsav"), partial(ReadStatReader, function_name="read_sav")),
    ".dta": StataReader,
    ".sas7bdat": partial(ReadStatReader, function_name="read_sas7bdat"),
    ".xpt": XportReader,
}
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_UNSUPPORTED_SUFFIXES = {
    *(".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rda", ".rdata", ".json", ".zst", ".7z", ".tar", ".por"),
    *(".pkl", ".pickle", ".npy", ".npz", ".mat", ".h5", ".hdf5", ".orc", ".avro", ".dbf", ".mdb", ".accdb"),
    *(".db", ".sqlite", ".duckdb", ".fst", ".qs", ".jmp", ".pdf", ".docx"),
}
_BINARY_SIGNATURES = {
    rb"PAR1[\x00-\x1f]": "a Parquet file (.parquet)",
    rb"ARROW1\0": "a Feather file (.feather)",
    rb"PK\x03\x04": "a zip archive or a workbook (.zip, .xlsx)",
    rb"\x1f\x8b": "a gzip archive (.gz)",
    rb"\$FL[23]@": "an SPSS file (.sav)",
    rb"<stata_dta>|[q-s][\x01\x02]\x01\0": "a Stata file (.dta)",
    rb"HEADER RECORD\*{7}": "a SAS transport file (.xpt)",
    rb"\0{12}\xc2\xea\x81": "a SAS file (.sas7bdat)",
    rb"\xd0\xcf\x11\xe0": "a legacy or encrypted Office file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x89HDF": "an HDF5 file",
    rb"%PDF-": "a PDF document",
    rb"RDX\d\n|X\n\0": "an R data file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"(?s)(?>.{0,200}?\0{4,}).|[\x01-\x08]": "an unknown format",
}
_MARKUP_SIGNATURE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]|\?xml\s)"
_CONVERSION_REMEDY = "as .csv, .xlsx, .parquet, .feather, .dta, .sav or .xpt"
# The exceptions that the libraries raise for a corrupt file, or for content that contradicts the suffix.
_CORRUPT_FILE_ERRORS = (
    *(OSError, EOFError, ValueError, KeyError, SyntaxError, OverflowError, RuntimeError),
    *(struct.error, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)


@contextmanager
def open_reader(
    source: StrPath, requested_columns: Collection[str], options: ReadOptions
) -> Iterator[DelimitedReader | TypedReader]:
    """Yield the reader for `source`. Read errors within the context become `GlmkitError`."""
    name = "standard input" if source == "-" else str(source)
    try:
        yield _create_reader(source, name, requested_columns, options)
    except GlmkitError:
        raise
    except FileNotFoundError as error:
        raise GlmkitError(f"There is no file {name}. Check its name and directory.") from error
    except _CORRUPT_FILE_ERRORS as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise GlmkitError(
            f"Cannot read {name}: {cause}. Check that the file is complete, and in the format of its suffix."
        ) from error


def _create_reader(
    source: StrPath, name: str, requested_columns: Collection[str], options: ReadOptions
) -> DelimitedReader | TypedReader:
    path = expand_path(source)
    suffix = path.suffix.lower()
    content: Path | bytes = sys.stdin.buffer.read() if source == "-" else path
    if suffix == ".zip":
        content, suffix = _extract_only_member(path)
    elif suffix in _DECOMPRESSORS:
        content, suffix = _DECOMPRESSORS[suffix](path.read_bytes()), Path(path.stem).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise GlmkitError(f"The {suffix} format is not supported. Save {name} {_CONVERSION_REMEDY}.")
    if suffix in TYPED_READERS:
        if isinstance(content, Path):
            content.stat()  # pyreadstat reports a missing file as a generic error.
        return TYPED_READERS[suffix](content, name, options)
    data = content.read_bytes() if isinstance(content, Path) else content
    if suffix in EXCEL_SUFFIXES:
        return open_worksheet(data, name, requested_columns, options)
    if re.match(_MARKUP_SIGNATURE, data):
        raise GlmkitError(
            f"{name} is HTML or XML, not delimited text. If it is a download's error or sign-in page, "
            f"download the file again. Otherwise save it {_CONVERSION_REMEDY}."
        )
    for signature, description in _BINARY_SIGNATURES.items():
        if not options.encoding and re.match(signature, data):
            raise GlmkitError(
                f"{name} is binary, not delimited text: its content is {description}. Give it the suffix of "
                f"its format, or save it {_CONVERSION_REMEDY}."
            )
    return DelimitedReader(decode_text(data, name, options.encoding), name, requested_columns, options)


def _extract_only_member(path: Path) -> tuple[bytes, str]:
    """Return the content and the suffix of the only file in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        # macOS adds a metadata directory to every archive.
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise GlmkitError(
                f"The zip archive holds {len(names)} files, not one. Extract the table from it."
            )
        return archive.read(names[0]), Path(names[0]).suffix.lower()
