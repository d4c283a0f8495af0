"""The two ways to state a case: "unchanged", and "before, after". Both compare bytes."""

import json
from pathlib import Path
from textwrap import dedent

from neutron_migrate.documents.kinds import kind_of
from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.project.jobs import Job, run_job

OLD = "executorch.backends.nxp.tests.executorch_pipeline"
THEIRS = "executorch.backends.nxp.recipes"
EDGE = "to_quantized_edge_program"
PROGRAM = "to_quantized_executorch_program"
IMPORT_EDGE = f"from {OLD} import {EDGE}"
IMPORT_LOWER = "from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, lower_model"
KEEP_EDGE = f"from neutron_legacy import {EDGE}  # noqa: F401"
PTQ = "NXPRecipeType.INT8_PTQ_NEUTRON"
NOISE = "random_calibration=True"
# Most cases are about what surrounds a call. With `...` for its options, it stays on one line.
LOWER = f"lower_model(m, {PTQ}, NeutronRecipeConfig(s, ...))"
BEFORE = f"{IMPORT_EDGE}\n{EDGE}(m, s, ...)\n"
AFTER = f"{IMPORT_LOWER}\n{LOWER}\n"


def as_bytes(code: str | bytes) -> bytes:
    if isinstance(code, bytes):
        return code
    return (dedent(code[1:]) if code.startswith("\n") else code).encode()


def migrate(code: str | bytes, path: str = "a.py", **options) -> tuple[bytes, Findings]:
    data = as_bytes(code)
    outcome = run_job(Job(path, data, Options(**options), kind_of(path, data)))
    return data if outcome.new is None else outcome.new, outcome.findings


def labels(findings: Findings) -> list[str]:
    return [found.code.label for found in findings.diagnostics if not found.code.is_note]


def notes(findings: Findings) -> list[tuple[str, int]]:
    return [(found.code.label, found.line) for found in findings.diagnostics if found.code.is_note]


def assert_migrates(before, after, *codes: str, **options) -> Findings:
    """Also checks that a second run changes nothing."""
    result, findings = migrate(before, **options)
    assert result == as_bytes(after), result.decode(errors="replace")
    assert labels(findings) == list(codes), findings.diagnostics
    assert findings.has_changes == (result != as_bytes(before))
    second, _ = migrate(result, **options)
    assert second == result, second.decode(errors="replace")
    return findings


def assert_unchanged(code, *codes: str, **options) -> Findings:
    return assert_migrates(code, code, *codes, **options)


def assert_points_at_legacy(code: str, *codes: str, **options) -> Findings:
    return assert_migrates(code, code.replace(OLD, "neutron_legacy"), *codes, **options)


def write(path: str, text: str = BEFORE) -> Path:
    file = Path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(as_bytes(text))
    return file


def notebook_of(*cells: str) -> str:
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})
