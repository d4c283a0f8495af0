"""Scripts without an ending, and files that are only searched."""

import os
from pathlib import Path

import pytest

from migrate.helpers import AFTER, BEFORE, OLD, write
from neutron_migrate.project.files import SIZE_LIMIT


@pytest.mark.parametrize(
    "shebang",
    ["#!/usr/bin/env python3", "#! /opt/bin/python3.11 -u", "#!/usr/bin/env -S uv run --script"],
)
@pytest.mark.parametrize("name", ["bin/export", "bin/export.cgi"])
def test_a_script_with_a_shebang(name, shebang, report):
    file = write(name, f"{shebang}\n{BEFORE}")
    file.chmod(0o755)
    assert report(".")["status"] == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == (f"{shebang}\n{AFTER}", 0o755)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.sh", f"python - <<EOF\n{BEFORE}EOF\n"),
        ("run", f"#!/bin/sh\n{BEFORE}"),
        ("Makefile", f"all:\n\tpython -c 'import os, {OLD}'\n"),
        (".github/workflows/ci.yml", f"steps:\n  - run: python -m {OLD}\n"),
        ("conf/model.yaml", f"export:\n  _target_: {OLD}.to_quantized_edge_program\n"),
        ("export.py.in", f"x = @X@\n{BEFORE}"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_code_in_any_text_file_is_reported(name, text, encoding, report):
    data = f"{text}# café\n".encode(encoding)
    write(name).write_bytes(data)
    result = report(".")
    assert (result["status"], result["problems"]) == (1, [(name, "NM206")])
    assert result["diagnostics"][0]["line"] == 2
    assert Path(name).read_bytes() == data


def test_other_mentions_in_text_files_are_notes(report):
    write("NOTES.txt", f"We used {OLD} once.\n")
    write("BUCK", 'library(name = "executorch_pipeline")\n')
    write("quiet.txt", f"{OLD}  # neutron-migrate: skip\n")
    result = report(".")
    assert (result["status"], result["remarks"]) == (0, [("BUCK", "NM008"), ("NOTES.txt", "NM008")])


def test_a_named_file_that_is_not_rewritten_says_so(report):
    write("run.sh", f"python - <<EOF\n{BEFORE}EOF\n")
    write("guide.docx", "PK\0\0")
    write("spec.pkl", f"\0{OLD}")
    result = report("run.sh", "guide.docx", "spec.pkl")
    assert result["problems"] == [("spec.pkl", "NM901"), ("run.sh", "NM206")]
    assert result["remarks"] == [("run.sh", "NM009"), ("guide.docx", "NM009")]
    assert report("guide.docx")["status"] == 0
    assert report(".")["problems"] == [("run.sh", "NM206")]


def test_a_large_table_only_matters_if_it_names_the_old_module(report):
    rows = "1,2\n" * (SIZE_LIMIT // 4 + 1)
    write("quiet.csv", rows)
    write("run.log", rows + OLD)
    os.truncate(write("weights.data", "\0"), 100 * SIZE_LIMIT)
    assert report(".")["problems"] == [("run.log", "NM903")]
