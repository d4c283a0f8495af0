"""Which bindings a name can refer to, by Python's scoping rules.

libcst's ScopeProvider recurses, and so fails on long `elif` or `+` chains. It is also the
slowest part of a libcst codemod. This is one loop over the standard library's tree.
"""

import ast
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import get_args

from neutron_migrate.model import api
from neutron_migrate.text.source import ImportStatement

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
_Place = tuple[int, int]
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# Sets of types, since isinstance with a union is the slowest step of the walk.
_LEAVES = {ast.Name, ast.Constant}
_INERT = {ast.Attribute, ast.Assign, ast.Expr, ast.keyword, ast.List, ast.Subscript, ast.Tuple}
_COMPREHENSIONS = set(get_args(_Comprehension))
_OPENING_SCOPES = {*get_args(_Definition), *_COMPREHENSIONS}


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None"
    bindings: "defaultdict[str, list[Binding]]" = field(default_factory=lambda: defaultdict(list))
    declarations: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)
    timelines: "dict[str, _Timeline]" = field(default_factory=dict)


@dataclass(frozen=True)
class Binding:
    node: ast.AST
    from_inner_scope: bool
    """Made through `global` or `nonlocal`, so at a time that the text does not show."""


@dataclass(frozen=True)
class _Event:
    place: _Place
    binding: Binding
    is_certain: bool
    origin: str | None
    """What is imported, if the binding is an import."""


class _Timeline:
    """The bindings of one name in one scope, indexed so that a use need not look at them all."""

    def __init__(self, events: Iterable[_Event]) -> None:
        ordered = sorted(events, key=_place_of)
        self._untimed = [event.binding for event in ordered if event.binding.from_inner_scope]
        self._events = [event for event in ordered if not event.binding.from_inner_scope]
        self._certain = [event for event in self._events if event.is_certain]
        self._by_origin: dict[str | None, list[_Event]] = defaultdict(list)
        for event in self._events:
            self._by_origin[event.origin].append(event)

    def reaching(self, here: _Place, *, deferred: bool) -> list[Binding]:
        """A `deferred` use is in a function, which may run after later bindings too."""
        passed = bisect_left(self._certain, here, key=_place_of)
        last = self._certain[passed - 1] if passed else None
        start = bisect_left(self._events, last.place, key=_place_of) if last else 0
        events = self._events[start : bisect_right(self._events, here, key=_place_of)]
        if deferred:
            for origin, group in self._by_origin.items():
                # Importing the same thing again changes nothing.
                if not (last and origin and origin == last.origin):
                    events += group[bisect_right(group, here, key=_place_of) :]
        return [event.binding for event in events] + self._untimed


def _place_of(event: _Event) -> _Place:
    return event.place


class Scopes:
    def __init__(self, tree: ast.Module, starred: Collection[str] = ()) -> None:
        """`starred` are names that a star import of the user's own modules may bind."""
        self._starred = starred
        self.module = Scope(tree, None)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.uses: dict[ast.Name, Scope] = {}
        self.imports: list[tuple[ImportStatement, Scope]] = []
        self.strings: list[tuple[ast.Constant, str, Scope]] = []
        self.calls: list[ast.Call] = []
        self.binders: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.rebindable: set[str] = set()
        """Names that evaluating an expression might bind anew."""

        parents = self.parents
        pending: list[tuple[ast.AST, Scope]] = [(tree, self.module)]
        while pending:
            node, scope = pending.pop()
            kind = type(node)
            if kind not in _INERT:
                self._record(node, scope)
                if kind in _LEAVES:
                    continue
            if kind in _OPENING_SCOPES or type(scope.node) in _COMPREHENSIONS:
                for child, inner in reversed(list(self._children(node, scope))):
                    parents[child] = node
                    pending.append((child, inner))
            else:
                for child in reversed(_child_nodes(node)):
                    parents[child] = node
                    pending.append((child, scope))

    def _children(self, node: ast.AST, scope: Scope) -> Iterator[tuple[ast.AST, Scope]]:
        if isinstance(node, _Definition):
            inner = Scope(node, scope)
            body = [node.body] if isinstance(node, ast.Lambda) else node.body
            inside = {*body, *getattr(node, "type_params", ())}
            if not isinstance(node, ast.ClassDef):
                for parameter in ast.iter_child_nodes(node.args):
                    if isinstance(parameter, ast.arg):
                        self._bind(parameter.arg, parameter, inner)
            for child in ast.iter_child_nodes(node):
                yield child, inner if child in inside else scope
        elif isinstance(node, _Comprehension):
            inner = Scope(node, scope)
            yield from ((child, inner) for child in ast.iter_child_nodes(node))
        else:
            for child in ast.iter_child_nodes(node):
                yield child, self._evaluating_scope(node, child, scope)

    @staticmethod
    def _evaluating_scope(node: ast.AST, child: ast.AST, scope: Scope) -> Scope:
        if isinstance(scope.node, _Comprehension) and scope.parent:
            if child is scope.node.generators[0].iter:
                return scope.parent
            if isinstance(node, ast.NamedExpr) and child is node.target:
                while isinstance(scope.node, _Comprehension) and scope.parent:
                    scope = scope.parent
        return scope

    def _record(self, node: ast.AST, scope: Scope) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                self.uses[node] = scope
            if not isinstance(node.ctx, ast.Load):
                self._bind(node.id, node, scope)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                self.strings.append((node, node.value, scope))
        elif isinstance(node, ast.Call):
            self.calls.append(node)
        elif isinstance(node, ImportStatement):
            self.imports.append((node, scope))
            for alias in node.names:
                for name in _bound_names(node, alias, self._starred):
                    self._bind(name, alias, scope)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            scope.declarations.update(dict.fromkeys(node.names, node))
            self.rebindable.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            self.rebindable.add(node.target.id)
        elif not isinstance(node, ast.alias):
            # Definitions, `except ... as`, match patterns and type parameters.
            bound = getattr(node, "name", None) or getattr(node, "rest", None)
            if isinstance(bound, str):
                self._bind(bound, node, scope)

    def _bind(self, name: str, node: ast.AST, scope: Scope) -> None:
        self.binders[name].append(node)
        owner = scope
        while name in owner.declarations and owner.parent:
            is_global = isinstance(owner.declarations[name], ast.Global)
            owner = self.module if is_global else owner.parent
        owner.bindings[name].append(Binding(node, from_inner_scope=owner is not scope))

    def resolve(self, name: str, use: ast.AST | None, scope: Scope) -> list[Binding]:
        """The bindings that may be in force at `use`; all of them if its place is unknown."""
        found: list[Binding] = []
        current: Scope | None = scope
        while current:
            is_class = isinstance(current.node, ast.ClassDef)
            if name in current.bindings and (current is scope or not is_class):
                bindings = current.bindings[name]
                if use and len(bindings) > 1:
                    timeline, here = self._timeline(name, current), self._place(use, current)
                    # If none does: a notebook's cells may be run in any order.
                    bindings = timeline.reaching(here, deferred=current is not scope) or bindings
                found += bindings
                # Until a class body has bound a name, it sees the outer one.
                if not is_class:
                    break
            is_global = isinstance(current.declarations.get(name), ast.Global)
            current = self.module if is_global and current.parent else current.parent
        return found

    def _timeline(self, name: str, scope: Scope) -> "_Timeline":
        if name not in scope.timelines:
            scope.timelines[name] = _Timeline(
                _Event(
                    self._place(binding.node, scope),
                    binding,
                    self._always_rebinds(binding.node, scope),
                    self._origin(binding.node),
                )
                for binding in scope.bindings[name]
            )
        return scope.timelines[name]

    def _origin(self, node: ast.AST) -> str | None:
        if not isinstance(node, ast.alias):
            return None
        return f"{getattr(self.parents[node], 'module', '')}:{node.name}"

    def _place(self, node: ast.AST, scope: Scope) -> _Place:
        """Where the statement of the scope's own body that holds `node` begins."""
        while self.parents[node] is not scope.node:
            node = self.parents[node]
        return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)

    def _always_rebinds(self, node: ast.AST, scope: Scope) -> bool:
        parent = self.parents[node]
        if isinstance(node, ast.alias):
            # `import a.b` and `import a.c` add up.
            adds_up = isinstance(parent, ast.Import) and not node.asname
            is_guess = node.name == "*" and not _is_from_old_module(parent)
            return not (adds_up or is_guess) and self.parents[parent] is scope.node
        if isinstance(parent, ast.Assign):
            return self.parents[parent] is scope.node
        return isinstance(node, ast.stmt) and parent is scope.node

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node


def _child_nodes(node: ast.AST) -> list[ast.AST]:
    """As ast.iter_child_nodes, less the marks for load and store."""
    children = []
    for name in node._fields:
        value = getattr(node, name)
        if isinstance(value, list):
            children += [each for each in value if isinstance(each, ast.AST)]
        elif isinstance(value, ast.AST) and name != "ctx":
            children.append(value)
    return children


def local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_from_old_module(statement: ast.AST) -> bool:
    is_absolute = isinstance(statement, ast.ImportFrom) and not statement.level
    return is_absolute and getattr(statement, "module", None) in api.OLD_MODULES


def _bound_names(
    statement: ImportStatement, alias: ast.alias, starred: Collection[str]
) -> Iterable[str]:
    if isinstance(statement, ast.Import) or alias.name != "*":
        return [local_name(alias)]
    if not _is_from_old_module(statement):
        return starred
    return [name for name in api.OLD_MODULES[statement.module or ""] if not name.startswith("_")]
