"""Works out what each use must import, and so what becomes of each old import."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.plan import Plan
from neutron_migrate.analysis.references import Form, OldImport, Reference
from neutron_migrate.analysis.scopes import local_name
from neutron_migrate.analysis.verdicts import Action, Verdict, keeps_spelling
from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.rewrite.names import Names, NewImport
from neutron_migrate.text.source import Fragment


@dataclass(frozen=True)
class ImportChange:
    """What happens to one imported name."""

    remove: bool = False
    add: frozenset[NewImport] = frozenset()
    orphan: str | None = None
    """The name that goes on being imported, though this file no longer uses it."""


Changes = Mapping[ast.alias, ImportChange]


Needs = Mapping[str | None, NewImport]
"""What the new text of a use imports, by name. None stands for the module itself."""


def new_imports(reference: Reference, verdict: Verdict, names: Names, options: Options) -> Needs:
    symbol = reference.symbol
    if verdict.action is Action.LEAVE or symbol is None:
        return {}
    wanted: list[str | None]
    if verdict.recipe:
        module = api.RECIPES
        wanted = ["NXPRecipeType", "NeutronRecipeConfig", api.SUCCESSORS[symbol]]
    elif keeps_spelling(reference, verdict, options):
        return {}
    else:
        module, name = api.new_home(symbol, options.to)
        wanted = [None if options.to == "legacy" else name]
    scopes = [old.scope for old in reference.imports]
    return {name: names.choose(module, name, scopes) for name in wanted}


def import_changes(
    facts: Facts, plan: Plan, needs: Mapping[Reference, Needs], names: Names
) -> Changes:
    still_read = Counter(name.id for name in facts.scopes.uses)
    still_read.subtract(_root(r.place) for r, needed in needs.items() if needed)
    changes = {}
    for old in facts.usage.imports.values():
        change, local = _change(old, plan, needs, names, facts.options.to), local_name(old.alias)
        is_bound = not change.remove or any(new.local == local for new in change.add)
        is_marked = local in facts.dunder_all or old.alias.asname == old.alias.name
        is_checked = old.form is not Form.STAR and not isinstance(old.scope.node, ast.ClassDef)
        is_orphan = change.add and is_bound and is_checked and not (still_read[local] or is_marked)
        was_read = any(needs[reference] for reference in old.references)
        changes[old.alias] = replace(change, orphan=local) if is_orphan and was_read else change
    return {alias: change for alias, change in changes.items() if change != ImportChange()}


def _root(place: ast.expr | Fragment) -> str:
    while isinstance(place, ast.Attribute):
        place = place.value
    return place.id if isinstance(place, ast.Name) else ""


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
    module = api.RECIPES if old.module in api.THEIR_MODULES else api.LEGACY
    if old.form is Form.DOTTED:
        return names.choose(module, None, [old.scope])
    return NewImport(module, "*" if old.form is Form.STAR else None, local)
