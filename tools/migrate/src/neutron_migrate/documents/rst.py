"""Code blocks in reStructuredText.

docutils refuses Sphinx's directives, and does not say on which lines a block's text stands.
"""

import re
from collections.abc import Iterator, Sequence

from neutron_migrate.documents.page import CODE_DIRECTIVES, Block, Language, migrate_page
from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.text.source import plain_lines

# What a list item or a table row puts before its text.
_LEAD = re.compile(r"\s*(?:(?:[-*+]|\(?(?:\d+|#)[.)])\s+)*")
_DIRECTIVE = re.compile(r"\.\.\s+([\w:-]+?) ?::(?:\s+(.*))?$")
_OPTION = re.compile(r"\s*:[\w-]+:")


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    lines = plain_lines(text)
    return migrate_page(text, lines, list(find_blocks(lines, 0)), options)


def find_blocks(lines: Sequence[str], offset: int) -> Iterator[Block]:
    highlight = "python"  # Sphinx's default.
    index = 0
    while index < len(lines):
        lead = _LEAD.match(lines[index])
        assert lead
        line = lines[index][lead.end() :].rstrip()
        index += 1
        directive = _DIRECTIVE.match(line)
        name = directive[1].lower() if directive else ""
        argument = (directive[2] or "") if directive else ""
        if name == "highlight":
            highlight = argument
        if name not in CODE_DIRECTIVES and (line.startswith(".. ") or not line.endswith("::")):
            continue
        start, index = index, _end_of_block(lines, index, len(lead[0].expandtabs()))
        while directive and start < index and _OPTION.match(lines[start]):
            start = _end_of_option(lines, start, index)
        language = Language.named(CODE_DIRECTIVES.get(name) or argument or highlight)
        yield Block(offset + start, lines[start:index], language)


def _indentation(line: str) -> int:
    return len(line.expandtabs()) - len(line.expandtabs().lstrip())


def _end_of_block(lines: Sequence[str], start: int, indentation: int) -> int:
    """After the last line that is indented further."""
    end = start
    for index in range(start, len(lines)):
        if lines[index].strip():
            if _indentation(lines[index]) <= indentation:
                break
            end = index + 1
    return end


def _end_of_option(lines: Sequence[str], start: int, limit: int) -> int:
    """An option's value may go on in lines that are indented further."""
    end = start + 1
    while (
        end < limit and lines[end].strip() and _indentation(lines[end]) > _indentation(lines[start])
    ):
        end += 1
    return end
