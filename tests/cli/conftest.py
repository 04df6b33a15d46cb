import pytest

import glmkit as gk
from glmkit import cli


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gk.datasets.birthwt().to_csv("births.csv", index=False)


@pytest.fixture
def run_cli(capsys):
    def command(*arguments, status=0):
        try:
            code = cli.main(arguments)
        except SystemExit as exit_error:
            code = exit_error.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return command
