"""Comments such as `# noqa` cover one line, so they must follow code that moves to other lines."""

import ast
import re
from dataclasses import replace

from neutron_migrate.text.edits import Edit
from neutron_migrate.text.layout import Item, Listing, render
from neutron_migrate.text.source import Source
from neutron_migrate.text.style import Style

_DIRECTIVE = re.compile(
    r"#\s*(?:noqa|nosec|isort:|pragma:|pylint:|pyre-|(?:type|ty|pyright|pyrefly|ruff):\s*ignore)[^\"']*$",
    re.IGNORECASE,
)
_ONLY_LINE_LENGTH = re.compile(r"#\s*noqa:?(?:[\s,]*(?:E501|B950))+\s*$", re.IGNORECASE)
_NOQA = re.compile(r"#\s*noqa(?P<codes>:\s*[A-Z]+\d+(?:[\s,]+[A-Z]+\d+)*)?", re.IGNORECASE)


def is_directive(comment: str) -> bool:
    return bool(_DIRECTIVE.match(comment))


def allowing_unused(comment: str) -> str:
    """An import's comment, which also tells linters that it is unused on purpose."""
    noqa = _NOQA.search(comment)
    if noqa is None:
        return (
            f"{comment}  # noqa: F401".lstrip()
            if is_directive(comment)
            else f"# noqa: F401  {comment}".rstrip()
        )
    if not noqa["codes"] or "F401" in noqa["codes"]:
        return comment
    return f"{comment[: noqa.end()]}, F401{comment[noqa.end() :]}"


def write_call(
    old: ast.Call, new: Listing, suffix: str, source: Source, style: Style
) -> list[Edit]:
    start, end = source.span(old)
    rest = source.after(end)
    trailing = _directive(rest)
    code_after = rest.removesuffix(trailing).rstrip() if trailing else rest
    surroundings = style, source.indentation(start), source.before(start), suffix + code_after
    text = render(new, *surroundings)
    if "\n" not in text:
        return [Edit(start, end, text + suffix)]

    opening = new.opening or _directive(source.lines[old.lineno - 1])
    covered = replace(_covered(new, source), opening=opening)
    edits = [Edit(start, end, render(covered, *surroundings) + suffix)]
    if trailing and old.lineno == old.end_lineno and not re.search(r"\w", code_after):
        edits.append(Edit(end + len(code_after), end + len(rest), ""))
    return edits


def _directive(line: str) -> str:
    found = _DIRECTIVE.search(line)
    return found[0] if found and not _ONLY_LINE_LENGTH.match(found[0]) else ""


def _covered(listing: Listing, source: Source) -> Listing:
    """Each argument that holds a name gets the directive of the line that it comes from."""
    return replace(listing, items=[_covered_item(item, source) for item in listing.items])


def _covered_item(item: Item, source: Source) -> Item:
    if isinstance(item.value, Listing):
        return replace(item, value=_covered(item.value, source))
    if item.beside or not item.origin:
        return item
    directive = _directive(source.lines[(item.origin.end_lineno or 0) - 1])
    has_names = directive and any(isinstance(node, ast.Name) for node in ast.walk(item.origin))
    return replace(item, beside=directive) if has_names else item
