"""The migration as a command for `python -m libcst.tool codemod`."""

import argparse

import libcst as cst
from libcst.codemod import CodemodCommand, CodemodContext, SkipFile

from neutron_migrate.documents.python import migrate
from neutron_migrate.flags import add_migration_arguments, options_from
from neutron_migrate.project.context import options_at
from neutron_migrate.project.report import format_diagnostic


class MigrateCommand(CodemodCommand):
    DESCRIPTION = "Rewrite calls of ExecuTorch's NXP test pipeline to Neutron export recipes."

    def __init__(
        self,
        context: CodemodContext,
        to: str = "recipes",
        from_version: str | None = None,
        source: str | None = None,
        keep_old_bytes: bool = False,
    ) -> None:
        super().__init__(context)
        self._options = options_from(to, from_version, source, keep_old_bytes)

    @staticmethod
    def add_args(arg_parser: argparse.ArgumentParser) -> None:
        add_migration_arguments(arg_parser)

    def transform_module_impl(self, tree: cst.Module) -> cst.Module:
        path = self.context.filename or "-"
        old = tree.code
        new, findings = migrate(old, options_at(path, self._options))
        for diagnostic in findings.diagnostics:
            self.warn(format_diagnostic(path, diagnostic))
        if new == old:
            # Otherwise libcst writes the file back, which can change its bytes.
            raise SkipFile("nothing to rewrite")
        return cst.parse_module(new, cst.PartialParserConfig(encoding=tree.encoding))
