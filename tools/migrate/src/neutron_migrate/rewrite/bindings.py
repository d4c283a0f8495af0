"""Works out, for each old import, whether it goes and which imports come in its place."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.plan import Plan
from neutron_migrate.analysis.references import Form, OldImport, Reference
from neutron_migrate.analysis.scopes import local_name
from neutron_migrate.analysis.verdicts import Action
from neutron_migrate.model import api
from neutron_migrate.rewrite.names import Names, NewImport
from neutron_migrate.rewrite.uses import Needs


@dataclass(frozen=True)
class ImportChange:
    """What happens to one imported name."""

    remove: bool = False
    add: frozenset[NewImport] = frozenset()


Changes = Mapping[ast.alias, ImportChange]


def import_changes(
    facts: Facts, plan: Plan, needs: Mapping[Reference, Needs], names: Names
) -> Changes:
    changes = {
        old.alias: _change(old, plan, needs, names, facts.options.to)
        for old in facts.usage.imports.values()
    }
    return {alias: change for alias, change in changes.items() if change != ImportChange()}


def _change(
    old: OldImport, plan: Plan, needs: Mapping[Reference, Needs], names: Names, to: str
) -> ImportChange:
    added = frozenset(new for reference in old.references for new in needs[reference].values())
    if old in plan.staying:
        return ImportChange(add=added)
    spelled_as_before = {
        reference.symbol
        for reference in old.references
        if reference.symbol
        and plan.verdicts[reference].action is Action.MOVE
        and not needs[reference]
    }
    if old.form is Form.STAR and to == "recipes" and old not in plan.exported:
        by_name = (NewImport(*api.new_home(symbol, to), symbol) for symbol in spelled_as_before)
        return ImportChange(True, added.union(by_name))
    is_helper = old.symbol is not None and old.symbol not in api.SUCCESSORS
    if not (is_helper or spelled_as_before or old in plan.exported):
        return ImportChange(True, added)
    successor = _successor(old, names, to)
    if successor.module == old.module:
        return ImportChange(add=added)
    return ImportChange(True, added | {successor})


def _successor(old: OldImport, names: Names, to: str) -> NewImport:
    """The import that binds the old name anew."""
    local = local_name(old.alias)
    if old.symbol:
        is_re_export = old.alias.asname == old.symbol
        return NewImport(*api.new_home(old.symbol, to), local, is_re_export)
    if old.form is Form.DOTTED:
        return names.choose(api.LEGACY, None, [old.scope])
    return NewImport(api.LEGACY, "*" if old.form is Form.STAR else None, local)
