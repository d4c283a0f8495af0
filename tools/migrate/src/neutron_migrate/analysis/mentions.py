"""Finds mocks, spies and other mentions of the old module that no rewrite can follow."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from neutron_migrate.analysis.facts import Remark
from neutron_migrate.analysis.references import Reference, Usage, last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.text.source import Fragment, Located

_MOCKERS = {"patch", "object", "multiple", "spy", "spy_on", "setattr", "delattr"}
_TARGET = re.compile(rf"({re.escape(api.PIPELINE)}|{api.LEGACY})\.(\w+)[\w.]*")
_IMPORT_LINE = re.compile(rf"\b(?:from|import)\b.*\b{api.PIPELINE_BASENAME}\b")
_BYPASSED = "calibrate_and_quantize"


@dataclass(frozen=True)
class Mention(Remark):
    mocked: str | None = None
    module: str = api.PIPELINE


def _mock(place: Located, module: str, name: str) -> Mention:
    message = f"migrated calls bypass this mock or spy of `{name}`"
    return Mention(place, Code.MOCK, message, name, module)


def mock_through(reference: Reference, scopes: Scopes) -> Mention | None:
    """`mocker.spy(module, "name")`, `spy_on(module.name)` or `module.name = ...`."""
    node, module = reference.place, reference.module
    if isinstance(node, Fragment):
        return None
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        return _mock(node, module, node.attr)
    call = scopes.parents[node]
    if isinstance(call, ast.Call) and last_name(call.func) in _MOCKERS and call.args[:1] == [node]:
        if reference.symbol:
            return _mock(node, module, reference.symbol)
        match call.args[1:]:
            case [ast.Constant(value=str(name)), *_]:
                return _mock(node, module, name)
        return _mock(node, module, module)
    return None


def find_mentions(scopes: Scopes, usage: Usage, fragments: Sequence[Fragment]) -> Iterator[Mention]:
    for node, text, _ in scopes.strings:
        is_prose = isinstance(scopes.parents[node], ast.Expr)
        target = _TARGET.fullmatch(text)
        if target and (target[1] == api.PIPELINE or target[2] in api.LEGACY_NAMES):
            yield _mock(node, target[1], target[2])
        elif (name := text.rpartition(".")[2]) in api.SUCCESSORS and _mocks_itself(node, scopes):
            yield _mock(node, api.LEGACY, name)
        elif api.PIPELINE in text and (not is_prose or _IMPORT_LINE.search(text)):
            yield Mention(node, Code.UNFOLLOWED_MENTION, "a string names the old module")
        elif ">>>" in text and api.LEGACY in text and any(n in text for n in api.SUCCESSORS):
            message = "a doctest uses the old API"
            yield Mention(node, Code.UNFOLLOWED_MENTION, message, module=api.LEGACY)

    hides_function = any(name in f.text for f in fragments for name in api.SUCCESSORS)
    for fragment in fragments:
        message = "the old API is imported or named in code that does not parse as Python"
        if api.PIPELINE in fragment.text or _IMPORT_LINE.search(fragment.text):
            yield Mention(fragment, Code.UNFOLLOWED_MENTION, message)
        elif hides_function and api.LEGACY in fragment.text:
            yield Mention(fragment, Code.UNFOLLOWED_MENTION, message, module=api.LEGACY)

    for statement, _ in scopes.imports:
        for alias in statement.names:
            path = f"{getattr(statement, 'module', '')}.{alias.name}".split(".")
            if api.PIPELINE_BASENAME in path and alias not in usage.imports:
                message = f"`{api.PIPELINE_BASENAME}` is imported by another path"
                yield Mention(statement, Code.UNFOLLOWED_MENTION, message)
                break

    if any(reference.symbol in api.SUCCESSORS for reference in usage.references):
        yield from _spies_on_the_quantization_step(scopes, usage)


def _mocks_itself(string: ast.Constant, scopes: Scopes) -> bool:
    """`patch(f"{__name__}.name")` or `setattr(sys.modules[__name__], "name", ...)`."""
    call = next((node for node in scopes.ancestors(string) if isinstance(node, ast.Call)), None)
    return (
        call is not None
        and last_name(call.func) in _MOCKERS
        and any(last_name(node) == "__name__" for node in ast.walk(call))
    )


def _spies_on_the_quantization_step(scopes: Scopes, usage: Usage) -> Iterator[Mention]:
    """The old functions call it and a recipe does not, wherever the spy imports it from."""
    reported = {reference.place for reference in usage.references}
    for call in scopes.calls:
        if (
            last_name(call.func) in _MOCKERS
            and call.args
            and last_name(call.args[0]) == _BYPASSED
            and call.args[0] not in reported
        ):
            yield _mock(call.args[0], api.PIPELINE, _BYPASSED)
