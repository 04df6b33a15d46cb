"""``glmkit scan``, and the files that it reads."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main

COMMAND = ["scan", "people.csv", "y ~ age + site", "--family", "bernoulli"]
IDS = np.array([f"{index:04}" for index in range(300)])
COUNTS = np.random.default_rng(5).binomial(2, 0.3, (300, 4)).astype(float)
COUNTS[::11, 1] = np.nan
EXPOSURES = pd.DataFrame(COUNTS).add_prefix("g")
SHUFFLED = EXPOSURES.assign(id=IDS).sample(frac=1, random_state=0)


@pytest.fixture
def data(simulate_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = simulate_cohort().assign(id=IDS)
    data.to_csv("people.csv", index=False)
    return data


def assert_same_results(actual, data, exposures=EXPOSURES, **options):
    expected = gk.scan("y ~ age + site", data, "bernoulli", exposures=exposures, **options)
    assert actual["exposure"].tolist() == expected.index.tolist()
    for name in ("estimate", "conf_low", "q_value", "n"):
        assert_allclose(actual[name], expected[name], rtol=1e-6)


def test_a_table_is_matched_by_id(data, capsys):
    SHUFFLED.iloc[10:].to_csv("exposures.csv", index=False)
    assert main([*COMMAND, "--exposures", "exposures.csv", "--id", "id", "--firth"]) == 0
    output = capsys.readouterr()
    assert "10 of the 300 rows of people.csv have no matching ID" in output.err
    assert_same_results(pd.read_csv(io.StringIO(output.out)), data.loc[SHUFFLED.index[10:]], penalty="firth")


def test_parquet_files_can_divide_both_rows_and_columns(data, tmp_path):
    (tmp_path / "parts").mkdir()
    SHUFFLED[["id", "g0", "g1"]].iloc[:100].to_parquet("parts/a.parquet")
    SHUFFLED[["id", "g1", "g0"]].iloc[100:].to_parquet("parts/b.parquet")
    SHUFFLED[["g2", "g3", "id"]].iloc[::-1].to_parquet("parts/c.parquet")
    assert main([*COMMAND, "--exposures", "parts", "--id", "id", "-o", "results.parquet"]) == 0
    assert_same_results(pd.read_parquet("results.parquet"), data)


def test_an_unreadable_parquet_column_does_not_stop_the_scan(data):
    SHUFFLED.assign(case=["yes", "Yes", "no"] * 100, nested=[[1]] * 300).to_parquet("exposures.parquet")
    assert main([*COMMAND, "--exposures", "exposures.parquet", "--id", "id", "-o", "results.csv"]) == 0
    results = pd.read_csv("results.csv")
    assert_same_results(results[:4], data)
    assert results["status"][4:].tolist() == ["invalid", "invalid"]


@pytest.mark.parametrize("dtype", [int, float])
def test_numeric_ids_match_their_text(dtype, data):
    data.assign(id=data.index + 10**9).to_csv("people.csv", index=False)
    SHUFFLED.assign(id=(SHUFFLED.index + 10**9).astype(dtype)).to_parquet("exposures.parquet")
    assert main([*COMMAND, "--exposures", "exposures.parquet", "--id", "id", "-o", "results.csv"]) == 0
    assert_same_results(pd.read_csv("results.csv"), data)


def write_bed(name, columns):
    """Write PLINK 1's format, in which the codes 0 to 3 are two copies of A1, missing, one and none."""
    codes = SHUFFLED[columns].fillna(3).to_numpy(int).T
    packed = (np.array([3, 2, 0, 1])[codes].reshape(len(columns), -1, 4) << [0, 2, 4, 6]).sum(axis=2)
    name.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.astype(np.uint8).tobytes())
    name.with_suffix(".bim").write_text("".join(f"7\t{each}\t0\t{each[1]}5\tT\tC\n" for each in columns))
    name.with_suffix(".fam").write_text("".join(f"f {each} 0 0 0 -9\n" for each in SHUFFLED["id"]))


def test_bed_files_count_the_first_allele(data, tmp_path, capsys):
    pytest.importorskip("bed_reader")
    write_bed(tmp_path / "chr1", ["g0", "g1", "g2"])
    write_bed(tmp_path / "chr2", ["g3"])
    plots = ["--manhattan", "manhattan.svg", "--qq", "qq.pdf", "--volcano", "volcano.svg"]
    assert main([*COMMAND, "--exposures", "chr*.bed", "--id", "id", "-o", "results.tsv", *plots]) == 0
    assert "per copy of counted_allele" in capsys.readouterr().err
    results = pd.read_csv("results.tsv", sep="\t")
    assert_same_results(results, data)
    assert results.iloc[1, 1:5].tolist() == [7, 15, "T", "C"]
    assert all((tmp_path / name).stat().st_size for name in plots[1::2])

    (tmp_path / "chr1.bed").write_bytes((tmp_path / "chr1.bed").read_bytes()[:-20])
    assert main([*COMMAND, "--exposures", "chr1.bed", "--id", "id", "-o", "results.tsv"]) == 1
    assert "complete PLINK 1 .bed file" in capsys.readouterr().err
    assert results.equals(pd.read_csv("results.tsv", sep="\t"))


def test_workers_read_their_own_blocks(data, tmp_path):
    distributed = pytest.importorskip("distributed")
    SHUFFLED.to_parquet("exposures.parquet")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        arguments = [
            "--exposures",
            "exposures.parquet",
            "--id",
            "id",
            "--scheduler",
            cluster.scheduler_address,
        ]
        assert main([*COMMAND, *arguments, "-o", "results.csv"]) == 0
    assert_same_results(pd.read_csv("results.csv"), data)


def test_columns_of_the_same_table_need_no_id(data):
    data.join(EXPOSURES).rename(columns={"g3": "=g3"}).to_csv("people.csv", index=False)
    assert main([*COMMAND, "--columns", "g*", "--columns", "=g3", "-o", "results.csv"]) == 0
    assert_same_results(pd.read_csv("results.csv"), data, EXPOSURES.rename(columns={"g3": "'=g3"}))
    arguments = ["scan", "people.csv", "~ y + age", "--family", "poisson", "--outcomes", "--columns", "g*"]
    assert main([*arguments, "-o", "results.csv"]) == 0
    expected = gk.scan("~ y + age", data, "poisson", outcomes=EXPOSURES.iloc[:, :3])
    assert_allclose(pd.read_csv("results.csv")["estimate"], expected["estimate"], rtol=1e-6)


@pytest.mark.parametrize(
    ("exposures", "arguments", "message"),
    [
        (SHUFFLED, [], "Name that column with --id"),
        (SHUFFLED.assign(id="0001"), ["--id", "id"], "'0001' occurs more than once"),
        (SHUFFLED.assign(id="x" + IDS), ["--id", "id"], "No ID in the column 'id'"),
        (EXPOSURES, ["--id", "id"], "no column 'id'"),
        (SHUFFLED, ["--id", "id", "--columns", "z*"], "no columns to scan"),
        (SHUFFLED, ["--id", "id", "-o", "exposures.csv"], "is also an input"),
        (SHUFFLED, ["--id", "id", "--qq", "plot.gif"], "Cannot infer the format"),
        (SHUFFLED, ["--id", "id", "--ridge", "1"], "does not support the ridge"),
    ],
)
def test_bad_input_is_refused(exposures, arguments, message, data, capsys):
    exposures.to_csv("exposures.csv", index=False)
    assert main([*COMMAND, "--exposures", "exposures.csv", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_letter_case_applies_to_the_source(data, capsys):
    labels = np.where(COUNTS[:, 0] > 0, "yes", "no")
    pd.DataFrame({"id": IDS, "drug": [labels[0].upper(), *labels[1:]]}).to_csv("drugs.csv", index=False)
    assert main([*COMMAND, "--exposures", "drugs.csv", "--id", "id", "--letter-case", "merge"]) == 0
    results = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_same_results(results, data, pd.DataFrame({"drug": labels}))
