"""The comments that opt a line or a file out."""

import io
import re
import tokenize
from dataclasses import dataclass

from neutron_migrate.text.source import Fragment, Located

PRAGMA = re.compile(r"neutron-migrate:\s*skip(-file)?(?![\w-])")


def skips_file(prose: str) -> bool:
    """For a line outside Python. One that only quotes the comment does not count."""
    pragma = PRAGMA.search(prose)
    return bool(pragma and pragma[1]) and "`" not in prose


@dataclass(frozen=True)
class Pragmas:
    skip_file: bool
    lines: frozenset[int]

    @classmethod
    def read(cls, text: str) -> "Pragmas":
        # Tokenizing is slow, and only needed to tell comments from strings.
        tokens = tokenize.generate_tokens(io.StringIO(text).readline) if PRAGMA.search(text) else ()
        found = {
            token.start[0]: match
            for token in tokens
            if token.type == tokenize.COMMENT and (match := PRAGMA.search(token.string))
        }
        return cls(any(match[1] for match in found.values()), frozenset(found))

    def cover(self, node: Located | Fragment) -> bool:
        if isinstance(node, Fragment):
            return node.line in self.lines or bool(PRAGMA.search(node.text))
        return not self.lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))
