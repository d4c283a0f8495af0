"""Text that is not Python. It is searched for the old module, and never rewritten."""

from collections.abc import Iterator

from neutron_migrate.model.diagnostics import Code, Diagnostic, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.model.spellings import spellings
from neutron_migrate.text.pragmas import PRAGMA, skips_file
from neutron_migrate.text.source import split_lines

_IN_CODE = "the old module is used in text that is not Python, and so is not rewritten"


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    lines = split_lines(text)
    if any(map(skips_file, lines)):
        return text, Findings(opted_out=1)
    found = [
        d
        for n, line in enumerate(lines, 1)
        for d in mentions_in(line, n, options, may_be_code=True)
    ]
    return text, Findings(found)


def mentions_in(
    line: str, number: int, options: Options, *, may_be_code: bool
) -> Iterator[Diagnostic]:
    for spelling in spellings(options):
        if (match := spelling.anywhere.search(line)) and not PRAGMA.search(line):
            is_comment = line.lstrip().startswith(("#", "//"))
            if may_be_code and not is_comment and spelling.in_code.search(line):
                yield Diagnostic(Code.UNFOLLOWED_MENTION, _IN_CODE, number, match.start() + 1)
            else:
                yield Diagnostic(Code.PROSE_MENTION, spelling.note, number, match.start() + 1)
