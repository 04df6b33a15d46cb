"""Line-based CSV output, which appends columns to rows without parsing them again."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import SimpleNamespace

import pandas as pd

type CellEscaper = Callable[[str], str]

_CHUNK_ROW_COUNT = 2**12


def format_lines(rows: Iterable[Iterable[object]], separator: str) -> list[bytes]:
    """Format each row as a UTF-8 line with minimal quoting and no terminator."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
    return [line[:-2].encode() for line in lines]


def append_numeric_columns(
    names: Sequence[str], lines: Iterable[bytes], numbers: pd.DataFrame, separator: str
) -> Iterator[bytes]:
    """Yield chunks of a file that has `lines` followed by `numbers` in full precision, with NaN empty."""
    yield format_lines([[*names, *numbers.columns]], separator)[0] + b"\n"
    lines, values = iter(lines), numbers.to_numpy()
    for start in range(0, len(values), _CHUNK_ROW_COUNT):
        columns = [
            "\n".join(map(repr, column)).replace("nan", "").encode().split(b"\n")
            for column in values[start : start + _CHUNK_ROW_COUNT].T.tolist()
        ]
        yield b"\n".join([*map(separator.encode().join, zip(islice(lines, _CHUNK_ROW_COUNT), *columns)), b""])
