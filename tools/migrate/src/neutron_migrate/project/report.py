"""Tells people and tools what a run did."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from neutron_migrate.model.diagnostics import Code, Diagnostic
from neutron_migrate.project.jobs import Outcome

JSON_VERSION = 1
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Report:
    writes: bool
    keeps_old_bytes: bool = False
    scanned: int = 0
    changed: list[str] = field(default_factory=list)
    diffs: dict[str, bytes] = field(default_factory=dict)
    diagnostics: list[tuple[str, Diagnostic]] = field(default_factory=list)
    notes: list[tuple[str, Diagnostic]] = field(default_factory=list)
    with_their_recipes: list[str] = field(default_factory=list)
    configs_moved: int = 0
    calls_found: int = 0
    calls_rewritten: int = 0
    random_calibrations: int = 0
    opted_out: int = 0

    def add(self, outcome: Outcome) -> None:
        findings = outcome.findings
        if findings.has_changes:
            self.changed.append(outcome.path)
        if findings.stays_with_their_recipes:
            self.with_their_recipes.append(outcome.path)
        for found in findings.diagnostics:
            (self.notes if found.code.is_note else self.diagnostics).append((outcome.path, found))
        self.configs_moved += findings.configs_moved
        self.calls_found += findings.calls_found
        self.calls_rewritten += findings.calls_rewritten
        self.random_calibrations += findings.random_calibrations
        self.opted_out += findings.opted_out

    @property
    def failed(self) -> int:
        return sum(found.code.is_failure for _, found in self.diagnostics)

    @property
    def exit_status(self) -> int:
        if self.failed:
            return 2
        return 1 if self.diagnostics or (self.changed and not self.writes) else 0

    def _closing_notes(self) -> Iterator[Diagnostic]:
        if self.random_calibrations:
            verb = "calibrates" if self.random_calibrations == 1 else "calibrate"
            message = f"{_count(self.random_calibrations, 'call')} {verb} on random noise"
            yield Diagnostic(Code.RANDOM_CALIBRATION, message)
        if (self.calls_rewritten or self.configs_moved) and not self.keeps_old_bytes:
            message = "recipes repair programs that ExecuTorch gets wrong, so some bytes may change"
            yield Diagnostic(Code.BYTES_MAY_CHANGE, message)
        if self.with_their_recipes:
            files = ", ".join(self.with_their_recipes)
            message = f"ExecuTorch's own Neutron recipes, and their input specs, stay in {files}"
            yield Diagnostic(Code.THEIR_RECIPES, message)
        if self.configs_moved:
            configs = _count(self.configs_moved, "config")
            message = f"`input_spec` must now be true in {configs}; ExecuTorch never read it"
            yield Diagnostic(Code.SPEC_IS_READ, message)

    def _listed(self) -> list[tuple[str, Diagnostic]]:
        pending = [] if self.writes or self.diffs else self.changed
        would_change = Diagnostic(Code.WOULD_CHANGE, "the file uses the old API")
        listed = [(path, would_change) for path in pending] + self.diagnostics + self.notes
        return sorted(listed, key=lambda entry: (entry[0], entry[1].cell or 0, entry[1].line))

    def as_text(self) -> Iterator[str]:
        for path, found in self._listed():
            yield format_diagnostic(path, found)

    def as_github(self) -> Iterator[str]:
        for path, found in self._listed():
            level = (
                "error" if found.code.is_failure else "notice" if found.code.is_note else "warning"
            )
            place = f"file={_escape(path).replace(':', '%3A').replace(',', '%2C')}"
            message = _sentence(found)
            if found.cell:
                message = f"cell {found.cell}, line {found.line}: {message}"
            else:
                place += f",line={found.line},col={found.column}"
            yield f"::{level} {place},title={found.code.label}::{_escape(message)}"

    def as_json(self) -> Iterator[str]:
        document = {
            "version": JSON_VERSION,
            "written": self.writes,
            "changed": self.changed,
            "diffs": {path: diff.decode(errors="replace") for path, diff in self.diffs.items()},
            "diagnostics": [_locate(*entry) for entry in self.diagnostics],
            "notes": [
                *(_locate(*entry) for entry in self.notes),
                *map(_describe, self._closing_notes()),
            ],
            "summary": {
                "files_scanned": self.scanned,
                "files_changed": len(self.changed),
                "files_failed": self.failed,
                "calls_found": self.calls_found,
                "calls_rewritten": self.calls_rewritten,
                "random_calibrations": self.random_calibrations,
                "opted_out": self.opted_out,
            },
        }
        yield json.dumps(document, indent=2)

    def summary(self) -> Iterator[str]:
        for note in self._closing_notes():
            yield _printable(f"note: {note.code.label} {_sentence(note)}")
        would = "" if self.writes else "would be "
        parts = [f"{len(self.changed)} of {_count(self.scanned, 'file')} {would}changed"]
        if self.calls_rewritten:
            calls = _count(self.calls_found, "call")
            parts.append(f"{self.calls_rewritten} of {calls} {would}rewritten")
        for number, noun, state in (
            (len(self.diagnostics) - self.failed, "place", "left for a person"),
            (self.opted_out, "place", "opted out"),
            (self.failed, "file", "failed"),
        ):
            if number:
                parts.append(f"{_count(number, noun)} {state}")
        yield ", ".join(parts) + "."


def format_diagnostic(path: str, found: Diagnostic) -> str:
    cell = f"cell {found.cell}:" if found.cell else ""
    return _printable(
        f"{path}:{cell}{found.line}:{found.column}: {found.code.label} {_sentence(found)}"
    )


def _printable(line: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], line)


def unified_diff(path: str, old: bytes, new: bytes) -> bytes:
    """In the file's own bytes, so that `patch -p0` applies it."""
    name = os.fsencode(path)
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (old, new))
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, name, name)
    )


def _sentence(found: Diagnostic) -> str:
    return f"{found.message}. {found.code.remedy}"


def _describe(found: Diagnostic) -> dict[str, str]:
    return {"code": found.code.label, "message": found.message, "remedy": found.code.remedy}


def _locate(path: str, found: Diagnostic) -> dict[str, object]:
    place = {"path": path, "cell": found.cell, "line": found.line, "column": found.column}
    return {**place, **_describe(found)}


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
