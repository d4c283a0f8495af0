"""Code blocks in Markdown, with MyST's directives and colon fences."""

import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from mdit_py_plugins.colon_fence import colon_fence_plugin

from neutron_migrate.documents import rst
from neutron_migrate.documents.page import CODE_DIRECTIVES, Block, Language, migrate_page
from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.text.source import plain_lines

_DIRECTIVE = re.compile(r"\{\s*\.?([\w:-]+)[^}]*\}?\s*(.*)")
_OPTIONS = re.compile(r"---+\n(?:.*\n)*?---+\n|(?:[ \t]*:[\w-]+:.*\n)*")
_HOLDS_MARKDOWN = re.compile(r"(?:markdown|md|myst)\b", re.IGNORECASE)
_OTHER_LANGUAGES = ("bash", "console", "r", "raw", "sh", "shell")


def _one_line_of_prose(state: StateBlock, start: int, _end: int, _silent: bool) -> bool:
    """A whole paragraph would swallow an indented fence that follows it without a blank line."""
    state.line = start + 1
    return True


# Without these rules, fences in admonitions, tabs and <details> are found too.
_PARSER = MarkdownIt().use(colon_fence_plugin)
_PARSER.disable(["code", "html_block", "inline", "lheading", "reference"])
_PARSER.block.ruler.at("paragraph", _one_line_of_prose)


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    lines = plain_lines(text)
    return migrate_page(text, lines, list(_find_blocks(lines)), options)


def _find_blocks(page: Sequence[str]) -> Iterator[Block]:
    pending = [(0, page)]
    while pending:
        offset, lines = pending.pop()
        for token in _PARSER.parse("".join(f"{line}\n" for line in lines)):
            if token.type not in ("fence", "colon_fence"):
                continue
            assert token.map
            start, body = offset + token.map[0] + 1, plain_lines(token.content)
            info = token.info.strip()
            if info.startswith("{eval-rst}"):
                yield from rst.find_blocks(body, start)
            elif (language := _language(info, token.type == "colon_fence")) is None:
                pending.append((start, body))
            else:
                options = _OPTIONS.match(token.content) if info.startswith("{") else None
                skipped = options[0].count("\n") if options else 0
                yield Block(start + skipped, body[skipped:], language)


def _language(info: str, is_colon_fence: bool) -> Language | None:
    """None for a fence that holds more Markdown."""
    if directive := _DIRECTIVE.match(info):
        name, argument = directive.groups()
        if name in CODE_DIRECTIVES:
            default = "python" if name == "code-cell" else ""
            return Language.named(CODE_DIRECTIVES[name] or argument or default)
        language = Language.named(name)
        return None if language is Language.OTHER and name not in _OTHER_LANGUAGES else language
    language = Language.named(info)
    is_container = _HOLDS_MARKDOWN.match(info) or (
        is_colon_fence and language is not Language.PYTHON
    )
    return None if is_container else language
