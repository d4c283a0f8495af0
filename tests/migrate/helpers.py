"""The two ways to state a case: "unchanged", and "before, after". Both compare bytes."""

from textwrap import dedent

from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.project.jobs import Job, run_job

OLD = "executorch.backends.nxp.tests.executorch_pipeline"
EDGE = "to_quantized_edge_program"
PROGRAM = "to_quantized_executorch_program"
IMPORT_EDGE = f"from {OLD} import {EDGE}"
IMPORT_LOWER = "from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, lower_model"
PTQ = "NXPRecipeType.INT8_PTQ_NEUTRON"
LOWER = f"lower_model(m, {PTQ}, NeutronRecipeConfig(s))"
BEFORE = f"{IMPORT_EDGE}\n{EDGE}(m, s)\n"
AFTER = f"{IMPORT_LOWER}\n{LOWER}\n"


def as_bytes(code: str | bytes) -> bytes:
    if isinstance(code, bytes):
        return code
    return (dedent(code[1:]) if code.startswith("\n") else code).encode()


def migrate(code: str | bytes, path: str = "a.py", **options) -> tuple[bytes, Findings]:
    data = as_bytes(code)
    outcome = run_job(Job(path, data, Options(**options)))
    return data if outcome.new is None else outcome.new, outcome.findings


def labels(findings: Findings) -> list[str]:
    return [diagnostic.code.label for diagnostic in findings.diagnostics]


def assert_migrates(before, after, *codes: str, **options) -> Findings:
    """Also checks that a second run changes nothing."""
    result, findings = migrate(before, **options)
    assert result == as_bytes(after), result.decode(errors="replace")
    assert labels(findings) == list(codes), findings.diagnostics
    second, _ = migrate(result, **options)
    assert second == result, second.decode(errors="replace")
    return findings


def assert_unchanged(code, *codes: str, **options) -> Findings:
    return assert_migrates(code, code, *codes, **options)


def assert_points_at_legacy(code: str, *codes: str, **options) -> Findings:
    return assert_migrates(code, code.replace(OLD, "neutron_legacy"), *codes, **options)
