"""Writes a bracketed list the way black and ruff do, in the file's own style."""

import ast
from dataclasses import dataclass, field

from neutron_migrate.text.style import Style


@dataclass
class Item:
    """An argument or an imported name, with its comments."""

    value: "str | Listing"
    keyword: str = ""
    above: list[str] = field(default_factory=list)
    beside: str = ""
    indentation: str = ""
    """Of the line where a value of several lines used to begin."""
    origin: ast.expr | None = None
    has_own_lines: bool = False
    has_brackets: bool = False
    bracketed_comments: list[str] = field(default_factory=list)
    """Those that are part of the value's text, inside its own brackets."""

    @property
    def comments(self) -> list[str]:
        return [*self.above, self.beside] if self.beside else self.above

    @property
    def lead(self) -> str:
        return f"{self.keyword}=" if self.keyword else ""

    def flat(self) -> str | None:
        text = self.value.flat() if isinstance(self.value, Listing) else self.value
        return None if text is None or "\n" in text or self.comments else self.lead + text

    def adopt_comments(self, orphan: "Item") -> None:
        """Take over the comments of an item that is gone."""
        self.above = [*self.above, *orphan.above, *orphan.bracketed_comments]
        if self.beside and orphan.beside:
            self.above.append(orphan.beside)
        self.beside = self.beside or orphan.beside


@dataclass
class Listing:
    head: str
    items: list[Item]
    opening: str = ""
    """The comment after the opening bracket."""
    closing: list[str] = field(default_factory=list)
    """The comment lines before the closing bracket."""
    one_per_line: bool = False

    def flat_items(self) -> str | None:
        texts = [item.flat() for item in self.items]
        if self.closing or self.one_per_line or None in texts:
            return None
        return ", ".join(filter(None, texts))

    def flat(self) -> str | None:
        items = self.flat_items()
        return None if items is None or self.opening else f"{self.head}({items})"


def render(listing: Listing, style: Style, indentation: str, before: str, after: str) -> str:
    """`before` and `after` are the rest of the line, and only count towards its length."""
    flat = listing.flat()
    if flat is not None and style.fits(before + flat + after):
        return flat
    inner = indentation + style.indent
    items = listing.flat_items()
    would_be_joined = flat is not None and style.formatter_fits(before + flat + after)
    if items is not None and style.fits(inner + items) and not would_be_joined:
        return _bracket(listing, [inner + items], indentation)
    return render_one_per_line(listing, style, indentation)


def render_one_per_line(listing: Listing, style: Style, indentation: str) -> str:
    inner = indentation + style.indent
    lines = []
    for item in listing.items:
        if isinstance(item.value, Listing):
            text = render(item.value, style, inner, inner + item.lead, ",")
        else:
            text = _reindent(item.value, item.indentation, inner)
        lines += [inner + comment for comment in item.above]
        lines.append(with_comment(f"{inner}{item.lead}{text},", item.beside))
    return _bracket(listing, lines + [inner + comment for comment in listing.closing], indentation)


def render_import(listing: Listing, style: Style, indentation: str, shares_line: bool) -> str:
    if not listing.head.startswith("from") or listing.items[0].value == "*":
        comments = [c for item in listing.items for c in item.comments] + listing.closing
        line = listing.head + ", ".join(str(item.value) for item in listing.items)
        return f"\n{indentation}".join([*comments, with_comment(line, listing.opening)])
    names = listing.flat_items()
    if names is not None and not (shares_line and listing.opening):
        line = listing.head + names
        if shares_line or style.fits(indentation + line):
            return with_comment(line, listing.opening)
    return render_one_per_line(listing, style, indentation)


def with_comment(code: str, comment: str) -> str:
    return f"{code}  {comment}" if comment else code


def _bracket(listing: Listing, lines: list[str], indentation: str) -> str:
    return "\n".join([with_comment(f"{listing.head}(", listing.opening), *lines, f"{indentation})"])


def _reindent(text: str, old: str, new: str) -> str:
    # White space inside a string of several lines is data.
    if any(mark in text for mark in ('"""', "'''", "\\\n")):
        return text
    first, *rest = text.split("\n")
    moved = (new + line[len(old) :] if line and line.startswith(old) else line for line in rest)
    return "\n".join([first, *moved])
