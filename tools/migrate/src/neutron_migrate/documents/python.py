"""A file that is Python throughout."""

from neutron_migrate.core import migrate_lines
from neutron_migrate.diagnostics import Findings
from neutron_migrate.options import Options
from neutron_migrate.source import apply_hunks, split_lines, without_end


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    hunks, findings = migrate_lines([without_end(line) for line in split_lines(text)], options)
    return apply_hunks(text, hunks), findings
