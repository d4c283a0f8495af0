"""The text that the command ends with."""

from argparse import Namespace
from collections.abc import Iterator

from neutron_recipes import CpuReason, Explanation, Report

_LISTED_OPERATORS = 8
_KINDS = {
    "sdk": "a program for the board",
    "host": "a host program, which a board will not load",
    None: "a program for the CPU alone",
}


def summarize(report: Report, arguments: Namespace, *, is_written: bool) -> str:
    (method,) = report.methods.values()
    explanation = method.explanation
    lines = [str(explanation)] if arguments.explain else [explanation.summary()]
    if not arguments.explain and not arguments.recipe.endswith("no-delegate"):
        lines += _cpu_operators(explanation)
    if method.verification:
        lines.append(str(method.verification))
    lines += [
        f"{check.name} {'passed' if check.passed else 'failed'}: {check.detail}"
        for check in report.checks
    ]
    lines += [f"Wrote {path}" for path in arguments.report]
    assert report.pte is not None
    program = f"{arguments.output} ({report.pte.size:,} bytes, {_KINDS[report.compiler]})"
    if is_written and arguments.etrecord:
        lines.append(f"Wrote {arguments.etrecord}")
    lines.append(f"Wrote {program}" if is_written else f"Did not write {program}")
    return "\n".join(lines)


def _cpu_operators(explanation: Explanation) -> Iterator[str]:
    for operator in explanation.cpu_operators[:_LISTED_OPERATORS]:
        yield f"  CPU: {operator}"
        if operator.reason == CpuReason.UNSUPPORTED:
            yield f"       {operator.arguments}"
    if unlisted := len(explanation.cpu_operators[_LISTED_OPERATORS:]):
        yield f"  and {unlisted} more, which --explain and --report list"
