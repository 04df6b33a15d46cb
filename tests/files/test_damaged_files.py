"""Incomplete and misnamed files of each format give the right values or a GlmkitError."""

from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from glmkit import GlmkitError, GlmkitWarning
from glmkit.errors import collect_warnings
from glmkit.files import read_table

WRITERS = {
    **dict.fromkeys(["csv.gz", "csv.bz2", "csv.xz", "csv.zip"], partial(pd.DataFrame.to_csv, index=False)),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "114.dta": partial(pd.DataFrame.to_stata, write_index=False, version=114),
    "118.dta": partial(pd.DataFrame.to_stata, write_index=False, version=118),
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "5.xpt": partial(pyreadstat.write_xport, file_format_version=5),
    "8.xpt": partial(pyreadstat.write_xport, file_format_version=8),
}


def simulate_table(row_count=60):
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=row_count).round(3), "g": rng.choice(["one", "two"], row_count)}
    return pd.DataFrame(columns).assign(k=rng.integers(100, 900, row_count) / 2)


def read_content(path, content):
    """Return the table, or None if it is refused with a cause and a remedy."""
    path.write_bytes(content)
    try:
        return read_table(path)
    except GlmkitError as error:
        assert ". " in str(error)
        return None


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    WRITERS[request.param](simulate_table(), path := tmp_path / f"data.{request.param}")
    return path


def test_incomplete_or_converted_file_is_read_whole_or_refused(path):
    content, expected = path.read_bytes(), read_table(path)
    assert expected.shape == (60, 3)
    sizes = [
        0,
        1,
        len(content) - 1,
        len(content) - 160,
        *np.random.default_rng(0).integers(len(content), size=10),
    ]
    as_text = [content.replace(b"\n", b"\r\n"), content.decode(errors="replace").encode()]
    for damaged in [*(content[:size] for size in sizes), *as_text]:
        assert (table := read_content(path, damaged)) is None or table.equals(expected)


def test_zero_filled_file_is_refused(path):
    content = path.read_bytes()
    for size in [100, 160, 512, len(content) // 2]:
        assert read_content(path, content[:-size] + bytes(size)) is None


def test_zero_filled_text_file_is_refused(write_file):
    with pytest.raises(GlmkitError, match="zero-filled from line 3"):
        read_table(write_file("x,y\n1,2\n3," + "\0" * 50))


@pytest.mark.parametrize("suffix", ["114.dta", "sav", "5.xpt"])
def test_trailing_zero_rows_are_refused_only_if_implausible(tmp_path, suffix):
    path, binary = tmp_path / f"data.{suffix}", np.random.default_rng(0).integers(2, size=(200, 2))
    for rows in [
        np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [5, 10, 20, 965], axis=0),
        np.vstack([binary, np.zeros((5, 2))]),
        [[1, 12], [1, 7], [0, 30], [0, 9], [0, 0]],
    ]:
        WRITERS[suffix](pd.DataFrame(rows, columns=["x", "y"], dtype=float), path)
        np.testing.assert_array_equal(read_table(path), rows)
    rows = np.vstack([binary, [[1, 1]], np.zeros((99, 2))])
    WRITERS[suffix](pd.DataFrame(rows, columns=["x", "y"]), path)
    with pytest.raises(GlmkitError, match=r"from row 202 .* zero-filled .* --last-line 300"):
        read_table(path, ["y"])
    np.testing.assert_array_equal(read_table(path, last_line=300), rows)
    assert len(read_table(path, last_line=201)) == 201


@pytest.mark.parametrize("suffix", ["114.dta", "sav", "5.xpt"])
def test_zero_rows_that_a_sort_puts_last_are_read_with_a_warning(tmp_path, suffix):
    frame = pd.DataFrame({"visits": np.arange(100.0) % 4}).assign(cost=lambda d: d.visits * (d.index + 0.5))
    WRITERS[suffix](frame := frame.sort_values("cost", ascending=False), path := tmp_path / f"data.{suffix}")
    with pytest.warns(GlmkitWarning, match="from row 76 .* --last-line 100"):
        np.testing.assert_array_equal(read_table(path), frame)


@pytest.mark.parametrize(("suffix", "option"), [("sav", "row_compress"), ("zsav", "compress")])
def test_zero_rows_of_a_compressed_spss_file_are_data(tmp_path, suffix, option):
    frame = pd.DataFrame({"x": np.r_[1.0:21, [0] * 9], "y": np.r_[2.0:22, [0] * 9]})
    pyreadstat.write_sav(frame, path := tmp_path / f"data.{suffix}", **{option: True})
    np.testing.assert_array_equal(read_table(path), frame)


@pytest.mark.parametrize("version", [114, 118])
def test_stata_file_with_incomplete_value_labels_is_refused(tmp_path, version):
    frame = pd.DataFrame({"g": pd.Categorical(["low", "high", "medium"])})
    frame.to_stata(path := tmp_path / "data.dta", version=version, write_index=False)
    content = path.read_bytes()
    assert read_table(path).g.tolist() == frame.g.tolist()
    for size in range(3, 85, 9):
        assert read_content(path, content[:-size]) is None
        assert read_content(path, content[:-size] + bytes(size)) is None


def test_file_with_another_suffix_is_read_whole_or_refused(path):
    content, expected = path.read_bytes(), read_table(path)
    for suffix in [*WRITERS, "csv", "sas7bdat"]:
        table = read_content(path.with_name(f"renamed.{suffix}"), content)
        assert table is None or table.equals(expected)


def test_incomplete_text_file_keeps_its_complete_rows(tmp_path):
    content, path = simulate_table(3).to_csv(index=False).encode(), tmp_path / "data.csv"
    for size in range(len(content)):
        with collect_warnings():
            table = read_content(path, content[:size])
        if table is not None and (row_count := content[:size].count(b"\n") - 1) > 0:
            assert table.x[:row_count].tolist() == simulate_table(3).x[:row_count].tolist()


@pytest.mark.parametrize("start", ["<!DOCTYPE html>", "\n<html lang='en'>", "<?xml version='1.0'?>"])
def test_web_page_is_refused(write_file, start):
    with pytest.raises(GlmkitError, match="HTML or XML"):
        read_table(write_file(f"{start}\n<body>Sign in</body>\n"))


@pytest.mark.parametrize("version", [5, 8])
def test_transport_file_with_two_tables_is_refused(tmp_path, version):
    pyreadstat.write_xport(simulate_table(), path := tmp_path / "data.xpt", file_format_version=version)
    content = path.read_bytes()
    path.write_bytes(content + content[240:])  # all but the library's header
    with pytest.raises(GlmkitError, match="2 tables"):
        read_table(path)


def test_stata_file_without_rows_is_read(tmp_path):
    WRITERS["114.dta"](simulate_table(0)[["x", "k"]], path := tmp_path / "data.dta")
    assert read_table(path).shape == (0, 2)


def test_feather_file_with_a_corrupt_string_offset_is_refused(tmp_path):
    simulate_table().to_feather(path := tmp_path / "data.feather", compression="uncompressed")
    content, offsets = path.read_bytes(), np.array([3, 6, 9], "<i8").tobytes()
    assert offsets in content
    assert read_content(path, content.replace(offsets, np.array([3, 2**40, 9], "<i8").tobytes())) is None


def test_encrypted_archive_is_refused(tmp_path):
    WRITERS["csv.zip"](simulate_table(), path := tmp_path / "data.csv.zip")
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\x01\x02") + 8] |= 1  # the central directory's encryption flag
    path.write_bytes(content)
    with pytest.raises(GlmkitError, match="encrypted"):
        read_table(path)
