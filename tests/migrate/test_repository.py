"""The files of this repository that users reach the codemod through."""

import subprocess
import sys
from pathlib import Path

import pytest

from migrate.helpers import AFTER, BEFORE, migrate

ROOT = Path(__file__).parents[2]


def test_the_example_migrates_completely():
    result, findings = migrate((ROOT / "examples" / "old_export.py").read_bytes())
    assert (findings.calls_rewritten, findings.diagnostics) == (1, [])
    assert b"from neutron_legacy" not in result


@pytest.mark.slow
def test_the_pre_commit_hook_installs_and_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.py").write_text(BEFORE)
    (project / "a.md").write_text(f"```python\n{BEFORE}```\n")
    for command in (["init"], ["add", "."]):
        subprocess.run(["git", *command], cwd=project, check=True, capture_output=True)

    result = subprocess.run(
        [sys.executable, "-m", "pre_commit", "try-repo", ROOT, "--ref=HEAD", "--all-files"],
        cwd=project,
        capture_output=True,
        text=True,
        check=False,
    )

    assert "2 of 2 files changed" in result.stdout, result.stdout + result.stderr
    assert (project / "a.py").read_text() == AFTER
