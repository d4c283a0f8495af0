"""Pieces of code that share one namespace: a notebook's cells, or a page's code blocks."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from neutron_migrate.model.diagnostics import Diagnostic, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.rewrite.module import migrate_lines
from neutron_migrate.text.edits import Hunk
from neutron_migrate.text.source import Fragment, parse

_MAGIC = re.compile(
    r"""(?P<indentation>\s*)
    (?: (?P<assignment>[\w.,\s]+=\s*)?[%!]  # %time f(), x = !ls
      | \? | [\w.]+\?+\s*$                  # help
      | (?:pip|conda|cd|ls)\s               # the usual magics written without %
    )""",
    re.VERBOSE,
)
_MAGICS_WITH_A_PYTHON_BODY = ("%%time", "%%capture", "%%prun", "%%debug")


@dataclass
class Snippet:
    lines: list[str]
    is_python: bool = True
    hunks: list[Hunk] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def migrate_snippets(snippets: Sequence[Snippet], options: Options) -> Findings:
    """Fills in each snippet's hunks and diagnostics, with lines counted from its start."""
    lines: list[str] = []
    starts = []
    fragments = []
    for snippet in snippets:
        starts.append(len(lines))
        code = _as_plain_python(snippet)
        for number, (old, new) in enumerate(zip(snippet.lines, code, strict=True), len(lines) + 1):
            if old != new:
                fragments.append(Fragment(old, number))
        # A statement between snippets keeps their imports from being merged.
        lines += [*code, "pass"]

    hunks, findings = migrate_lines(lines, options, fragments)
    for hunk in hunks:
        index = bisect_right(starts, hunk.start) - 1
        start = starts[index]
        snippets[index].hunks.append(Hunk(hunk.start - start, hunk.stop - start, hunk.lines))
    for diagnostic in findings.diagnostics:
        index = bisect_right(starts, diagnostic.line - 1) - 1
        line = diagnostic.line - starts[index]
        snippets[index].diagnostics.append(replace(diagnostic, line=line))
    return findings


def _as_plain_python(snippet: Snippet) -> list[str]:
    """The same number of lines, with stand-ins for those that are not Python."""
    lines = list(snippet.lines)
    nothing = [""] * len(lines)
    first = next((line for line in lines if line.strip()), "")
    is_foreign = first.startswith("%%") and not first.startswith(_MAGICS_WITH_A_PYTHON_BODY)
    if is_foreign or not snippet.is_python:
        return nothing
    # The parser points at each magic in turn, so `% b` inside brackets or a string is safe.
    while True:
        try:
            parse("\n".join(lines))
        except (SyntaxError, ValueError) as error:
            line = min(getattr(error, "lineno", None) or 1, len(lines))
            if not _mask_magic(lines, line - 1):
                return nothing
        else:
            return lines


def _mask_magic(lines: list[str], index: int) -> bool:
    magic = _MAGIC.match(lines[index])
    if not magic:
        return False
    stand_in = f"{magic['indentation']}{magic['assignment'] or ''}None"
    for position in range(index, len(lines)):
        is_continued = lines[position].endswith("\\")
        lines[position], stand_in = stand_in, ""
        if not is_continued:
            break
    return True
