import json

import pytest

from neutron_migrate.cli import main

pytest.register_assert_rewrite("migrate.helpers")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()


@pytest.fixture
def report(repository, capsys):
    """Runs the command, and gives its JSON report with the status and short lists added."""

    def run(*arguments):
        capsys.readouterr()
        status = main(["--format=json", *arguments])
        result = json.loads(capsys.readouterr().out)
        problems = [(found["path"], found["code"]) for found in result["diagnostics"]]
        remarks = [(note.get("path"), note["code"]) for note in result["notes"]]
        return result | {"status": status, "problems": problems, "remarks": remarks}

    return run
