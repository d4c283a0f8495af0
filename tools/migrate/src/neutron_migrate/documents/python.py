"""A file that is Python throughout."""

from neutron_migrate.model.diagnostics import Findings
from neutron_migrate.model.options import Options
from neutron_migrate.rewrite.module import migrate_lines
from neutron_migrate.text.edits import apply_hunks
from neutron_migrate.text.source import plain_lines


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    hunks, findings = migrate_lines(plain_lines(text), options)
    return apply_hunks(text, hunks), findings
