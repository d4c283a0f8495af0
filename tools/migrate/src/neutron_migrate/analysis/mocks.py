"""Finds mocks and spies, which migrated calls would bypass."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.references import Reference, last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.text.source import Fragment, Located

_MOCKERS = {"patch", "object", "multiple", "spy", "spy_on", "setattr", "delattr"}
_MODULES = "|".join(map(re.escape, sorted(api.OLD_MODULES, reverse=True)))
_TARGET = re.compile(rf"({_MODULES})\.(\w+)[\w.]*")


@dataclass(frozen=True)
class Mock:
    place: Located
    module: str
    name: str
    reference: Reference | None = None
    """The use of the old API that it is made through."""

    @property
    def remark(self) -> Remark:
        message = f"migrated calls bypass this mock or spy of `{self.name}`"
        return Remark(self.place, Code.MOCK, message)


def find_mocks(facts: Facts) -> Iterator[Mock]:
    for reference in facts.usage.references:
        yield from _mocks_through(reference, facts.scopes)
    for node, text, _ in facts.scopes.strings:
        yield from _mocks_by_name(node, text, facts.scopes)
    spies = quantization_spies(facts)
    if spies and _may_export(facts):
        yield from (Mock(spy, api.PIPELINE, api.QUANTIZATION_STEP) for spy in spies)


def _mocks_through(reference: Reference, scopes: Scopes) -> Iterator[Mock]:
    """`mocker.spy(module, "name")`, `spy_on(module.name)` or `module.name = ...`."""
    node, module = reference.place, reference.module
    if isinstance(node, Fragment):
        return
    call = scopes.parents[node]
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        yield Mock(node, module, node.attr, reference)
    elif isinstance(call, ast.Call) and _is_mocker(call) and call.args[:1] == [node]:
        names = [reference.symbol] if reference.symbol else _names_given_to(call)
        yield from (Mock(node, module, name, reference) for name in names or [module])


def _names_given_to(call: ast.Call) -> list[str]:
    match call.args[1:]:
        case [ast.Constant(value=str(name)), *_]:
            return [name]
    return [keyword.arg for keyword in call.keywords if keyword.arg in api.LEGACY_NAMES]


def _mocks_by_name(node: ast.Constant, text: str, scopes: Scopes) -> Iterator[Mock]:
    target = None if text in api.OLD_MODULES else _TARGET.fullmatch(text)
    if target and (target[1] != api.LEGACY or target[2] in api.LEGACY_NAMES):
        yield Mock(node, target[1], target[2])
    elif (name := text.rpartition(".")[2]) in api.SUCCESSORS:
        call = next((n for n in scopes.ancestors(node) if isinstance(n, ast.Call)), None)
        words = {last_name(n) for n in ast.walk(call)} if call and _is_mocker(call) else set()
        # `patch(f"{__name__}.name")` or `setattr(sys.modules[__name__], "name", ...)`.
        if "__name__" in words:
            yield Mock(node, "__name__", name)


def _is_mocker(call: ast.Call) -> bool:
    return last_name(call.func) in _MOCKERS


def quantization_spies(facts: Facts) -> list[ast.expr]:
    """Such a spy replaces the function's code, so it does not matter where it is imported from."""
    through_old_module = {reference.place for reference in facts.usage.references}
    return [
        call.args[0]
        for call in facts.scopes.calls
        if _is_mocker(call)
        and call.args
        and last_name(call.args[0]) == api.QUANTIZATION_STEP
        and call.args[0] not in through_old_module
    ]


def _may_export(facts: Facts) -> bool:
    """Migrated calls count too: the spy is no less blind on the next run."""
    if any(reference.symbol in api.SUCCESSORS for reference in facts.usage.references):
        return True
    if any(name in facts.source.text for name in (api.RECIPES, api.LEGACY)):
        return True
    by_hand = any(last_name(call.func) == api.QUANTIZATION_STEP for call in facts.scopes.calls)
    return facts.options.exports_elsewhere and not by_hand
