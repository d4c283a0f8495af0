"""Finds the reasons to keep an old import that lie outside its uses."""

import ast
from dataclasses import dataclass

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.references import Form, OldImport
from neutron_migrate.analysis.verdicts import internal_name, is_in_question, release_of
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal


@dataclass(frozen=True)
class ImportVerdict:
    stays: bool = False
    """It must go on naming the module that it names now."""
    is_exported: bool = False
    """Its name must go on existing."""
    problem: Refusal | None = None
    is_opted_out: bool = False


def is_opted_out(old: OldImport, facts: Facts) -> bool:
    ends = {old.statement.lineno, old.statement.end_lineno}
    return facts.pragmas.cover(old.alias) or not facts.pragmas.lines.isdisjoint(ends)


def decide_import(old: OldImport, facts: Facts) -> ImportVerdict:
    if old.form is Form.PACKAGE or not is_in_question(old.module, facts.options):
        return ImportVerdict(stays=True)
    if is_opted_out(old, facts):
        return ImportVerdict(stays=True, is_opted_out=not old.references)
    if old.symbol and old.symbol not in api.OLD_MODULES[old.module]:
        return ImportVerdict(stays=True, problem=internal_name(old.symbol))
    if old.also_provides:
        message = f"`{old.also_provides.id}` may rely on this import of the old module"
        return ImportVerdict(stays=True, problem=Refusal(Code.INTERNAL_NAME, message))
    if old.supplies_other_names and facts.options.passes_star_on:
        message = "another file may rely on what this star import of the old module supplies"
        return ImportVerdict(stays=True, problem=Refusal(Code.INTERNAL_NAME, message))
    if (not old.symbol or old.symbol in api.SUCCESSORS) and (why := _why_exported(old, facts)):
        if old.module in api.THEIR_MODULES:
            return ImportVerdict(is_exported=True)  # neutron_recipes stands in for the module.
        stays = release_of(old.module, facts.options) in api.OLDER_RELEASES
        problem = Refusal(Code.RE_EXPORT, f"`{old.alias.name}` {why}")
        return ImportVerdict(
            stays, True, problem if stays or facts.options.to == "recipes" else None
        )
    return ImportVerdict()


def _why_exported(old: OldImport, facts: Facts) -> str | None:
    names = old.names
    if not old.references:
        return "is not used here, so it may be a re-export or a test for the module"
    if old.scope is facts.scopes.module:
        if not facts.options.imported_elsewhere.isdisjoint(names):
            return "is imported from this module by another file"
        is_public = facts.options.is_package_init or not facts.dunder_all.isdisjoint(names)
        if is_public or (old.symbol and old.alias.asname == old.symbol):
            return "is re-exported"
    return "is a class attribute" if isinstance(old.scope.node, ast.ClassDef) else None
