"""The shipped tables hold what R's documentation says they hold."""

import configparser
from pathlib import Path

from glmkit import datasets


def test_titanic_counts_everyone_aboard():
    data = datasets.titanic()
    assert list(data.columns) == ["Class", "Sex", "Age", "Survived", "Freq"]
    assert len(data) == 32 and data.notna().all(axis=None)
    assert data.groupby("Survived", observed=True).Freq.sum().to_dict() == {"No": 1490, "Yes": 711}


def test_titanic_is_separated():
    children = datasets.titanic().query("Age == 'Child' and Class in ['1st', '2nd']")
    assert children.groupby("Survived", observed=True).Freq.sum().to_dict() == {"No": 0, "Yes": 30}


def test_birthwt_has_the_columns_of_mass():
    data = datasets.birthwt()
    assert list(data.columns) == ["low", "age", "lwt", "race", "smoke", "ptl", "ht", "ui", "ftv", "bwt"]
    assert len(data) == 189
    assert list(data.sum()) == [59, 4392, 24535, 349, 74, 37, 12, 28, 150, 556527]
    assert (data.low == (data.bwt < 2500)).all()


def test_warpbreaks_is_balanced_and_keeps_the_order_of_its_levels():
    data = datasets.warpbreaks()
    assert list(data.tension.cat.categories) == ["L", "M", "H"]
    assert list(data.groupby(["wool", "tension"], observed=True).size()) == [9] * 6
    assert data.breaks.sum() == 1520


def test_every_file_is_credited():
    directory = Path(datasets.__file__).parent
    sources = (directory / "SOURCES.md").read_text(encoding="utf-8")
    assert sorted(path.stem for path in directory.glob("*.csv")) == datasets.__all__
    assert all(f"**{name}.csv.**" in sources for name in datasets.__all__)


def test_licence_metadata_covers_the_data():
    root, configuration = Path(__file__).parents[1], configparser.ConfigParser()
    configuration.read(root / "setup.cfg", encoding="utf-8")
    metadata = configuration["metadata"]
    licence_files = {
        path.stem for pattern in metadata["license_files"].split() for path in root.glob(pattern)
    }
    for identifier in ("GPL-2.0-only", "GPL-3.0-only"):
        assert identifier in metadata["license_expression"] and identifier in licence_files
