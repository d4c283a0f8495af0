"""A page of prose with blocks of code, whichever markup it is in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from neutron_migrate.documents.plain import mentions_in
from neutron_migrate.documents.snippets import Snippet, migrate_snippets
from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.text.edits import Hunk, apply_hunks
from neutron_migrate.text.pragmas import skips_file

_PYTHON = re.compile(r"(?:i?python3?|py3?)(?![\w-])", re.IGNORECASE)
_MAYBE_PYTHON = re.compile(
    r"(?:pycon3?|python-(?:console|repl)|doctest|default)\b|$", re.IGNORECASE
)
_QUOTATION = re.compile(r"u?diff\b|patch\b", re.IGNORECASE)
_INDENTED_CODE = re.compile(r"(?: {4}|\t|\s*>>> |\s*\.\.\. )[^`]*$")
_HTML_CODE = re.compile(r"<(/?)pre\b", re.IGNORECASE)

# Sphinx's directives that hold code, with the language of each. None: its argument says.
CODE_DIRECTIVES = {
    "code": None,
    "code-block": None,
    "code-cell": None,
    "code-tab": None,
    "sourcecode": None,
    "doctest": "pycon",
    "ipython": "python",
    "jupyter-execute": "python",
    "plot": "python",
    "testcleanup": "python",
    "testcode": "python",
    "testsetup": "python",
}


class Language(Enum):
    PYTHON = auto()
    MAYBE_PYTHON = auto()  # Not rewritten, but read for uses of the old API.
    OTHER = auto()
    QUOTATION = auto()  # Shows old code on purpose, so it counts as prose.

    @classmethod
    def named(cls, name: str) -> "Language":
        patterns = {cls.PYTHON: _PYTHON, cls.MAYBE_PYTHON: _MAYBE_PYTHON, cls.QUOTATION: _QUOTATION}
        return next((each for each, p in patterns.items() if p.match(name.strip())), cls.OTHER)


@dataclass(frozen=True)
class Block:
    start: int
    """The index of its first line in the page."""
    lines: Sequence[str]
    """The ends of the page's lines, without what a list or a quotation puts before them."""
    language: Language


def migrate_page(
    text: str, lines: Sequence[str], blocks: Sequence[Block], options: Options
) -> tuple[str, Findings]:
    languages = {b.start + offset: b.language for b in blocks for offset in range(len(b.lines))}
    prose = [index for index in range(len(lines)) if index not in languages]
    if any(skips_file(lines[index]) for index in prose):
        options = replace(options, is_read_only=True)
    code = [b for b in blocks if b.language in (Language.PYTHON, Language.MAYBE_PYTHON)]
    code = sorted([*code, *_unmarked_code(lines, prose)], key=lambda block: block.start)
    snippets = [Snippet(_dedented(b.lines), b.language is Language.PYTHON) for b in code]
    findings = migrate_snippets(snippets, options)
    if findings.is_skipped:
        return text, findings

    hunks = []
    findings.diagnostics = []
    for block, snippet in zip(code, snippets, strict=True):
        margin = _margin(lines[block.start : block.start + len(block.lines)], snippet.lines)
        for found in snippet.diagnostics:
            line, column = found.line + block.start, found.column + len(margin)
            findings.diagnostics.append(replace(found, line=line, column=column))
        for hunk in snippet.hunks:
            new = [margin + line if line else margin.rstrip() for line in hunk.lines]
            hunks.append(Hunk(block.start + hunk.start, block.start + hunk.stop, new))

    read = {block.start + offset for block in code for offset in range(len(block.lines))}
    for index, written in enumerate(lines):
        if index not in read:
            may_be_code = languages.get(index) is Language.OTHER
            findings.diagnostics += mentions_in(
                written, index + 1, options, may_be_code=may_be_code
            )
    findings.diagnostics.sort(key=lambda found: found.line)
    return apply_hunks(text, hunks), findings


def _unmarked_code(lines: Sequence[str], prose: Sequence[int]) -> Iterator[Block]:
    """Lines that are indented, or inside <pre>, may use what an earlier block imports."""
    is_inside = False
    for index in prose:
        tags = _HTML_CODE.findall(lines[index])
        is_code = _INDENTED_CODE.match(lines[index]) and re.search(r"[(=]|\bimport\b", lines[index])
        if is_inside or tags or is_code:
            yield Block(index, [lines[index]], Language.MAYBE_PYTHON)
        is_inside = not tags[-1] if tags else is_inside


def _dedented(lines: Sequence[str]) -> list[str]:
    common = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    return [line[common:] for line in lines]


def _margin(written: Sequence[str], code: Sequence[str]) -> str:
    pairs = zip(written, code, strict=True)
    return next(
        (line.removesuffix(end) for line, end in pairs if end.strip() and line.endswith(end)), ""
    )
