"""Fenced Python blocks in Markdown."""

import re
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from neutron_migrate.documents.snippets import Snippet, migrate_snippets
from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.text.edits import Hunk, apply_hunks
from neutron_migrate.text.pragmas import PRAGMA
from neutron_migrate.text.source import split_lines, without_end

_PYTHON = re.compile(r"(\{code-cell\}\s*|\{\s*\.?)?(i?python3?|py3?)\b", re.IGNORECASE)
# Not rewritten, but read for uses of the old API.
_MAYBE_PYTHON = re.compile(r"pycon\b|$")


@dataclass(frozen=True)
class _Block:
    start: int
    margin: str
    """What a list or a quotation puts before each line."""
    snippet: Snippet


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    lines = [without_end(line) for line in split_lines(text)]
    blocks = []
    # Without indented code blocks, fences inside MkDocs' admonitions and tabs are found too.
    for token in MarkdownIt().disable(["code", "inline"]).parse(text):
        pragma = PRAGMA.search(token.content) if token.type == "html_block" else None
        if pragma and pragma[1]:
            return text, Findings(opted_out=1)
        is_python = bool(_PYTHON.match(token.info.strip()))
        if token.type == "fence" and (is_python or _MAYBE_PYTHON.match(token.info.strip())):
            assert token.map
            code = [without_end(line) for line in split_lines(token.content)]
            blocks.append(_read_block(lines, token.map[0] + 1, Snippet(code, is_python)))

    findings = migrate_snippets([block.snippet for block in blocks], options)
    findings.diagnostics = [
        replace(found, line=found.line + block.start, column=found.column + len(block.margin))
        for block in blocks
        for found in block.snippet.diagnostics
    ]
    hunks = [
        Hunk(
            block.start + hunk.start,
            block.start + hunk.stop,
            [block.margin + line if line else block.margin.rstrip() for line in hunk.lines],
        )
        for block in blocks
        for hunk in block.snippet.hunks
    ]
    return apply_hunks(text, hunks), findings


def _read_block(lines: list[str], start: int, snippet: Snippet) -> _Block:
    written = lines[start : start + len(snippet.lines)]
    margins = (
        line.removesuffix(code)
        for line, code in zip(written, snippet.lines, strict=True)
        if code and line.endswith(code)
    )
    return _Block(start, next(margins, ""), snippet)
