"""Gathers the imports of the old API and every use of them. Edits nothing."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from neutron_migrate.analysis.scopes import Scope, Scopes, local_name
from neutron_migrate.model import api
from neutron_migrate.text.source import Fragment, ImportStatement

DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_DOCTEST_LINE = re.compile(r"^\s*(?:>>>|\.\.\.) (.*)", re.MULTILINE)
_EVALUATORS = {"eval", "exec", "timeit"}
_Test = ast.Compare | ast.If | ast.UnaryOp | ast.Assert
_PREDEFINED = {*dir(builtins), "display", "get_ipython"}


class Form(Enum):
    SYMBOL = auto()  # from a.pipeline import f
    STAR = auto()  # from a.pipeline import *
    MODULE = auto()  # import a.pipeline as p; from a import pipeline
    DOTTED = auto()  # import a.pipeline
    PACKAGE = auto()  # import a


@dataclass(eq=False)
class OldImport:
    statement: ImportStatement
    alias: ast.alias
    scope: Scope
    form: Form
    module: str
    value: str
    """The qualified name of what the bound name holds."""
    references: "list[Reference]" = field(default_factory=list)
    also_provides: ast.Name | None = None
    """A use of something else that this import may be the only source of."""
    is_tested: bool = False
    """The code asks whether the module is there, as in `if module is not None`."""

    @property
    def symbol(self) -> str | None:
        return self.alias.name if self.form is Form.SYMBOL else None

    @property
    def supplies_other_names(self) -> bool:
        """A star from a module with no `__all__` brings all that the module imports, too."""
        return self.form is Form.STAR and self.module not in (api.LEGACY, api.THEIR_RECIPES)

    @property
    def names(self) -> frozenset[str]:
        """The words by which other code reaches the old API through this import."""
        if self.form is Form.STAR:
            return api.OLD_MODULES[self.module]
        is_dotted = self.form is Form.DOTTED
        return frozenset({self.module.rpartition(".")[2] if is_dotted else local_name(self.alias)})


@dataclass(eq=False)
class Reference:
    place: ast.expr | Fragment
    imports: list[OldImport]
    module: str
    symbol: str | None
    """None for the module itself."""
    ambiguous: bool
    call: ast.Call | None = None


def last_name(node: ast.AST) -> str:
    """`c` for both `c` and `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _classify(statement: ImportStatement, alias: ast.alias, scope: Scope) -> OldImport | None:
    if isinstance(statement, ast.ImportFrom):
        if statement.level:
            return None
        path = value = f"{statement.module}.{alias.name}"
        if statement.module in api.OLD_MODULES and path not in api.OLD_MODULES:
            form = Form.STAR if alias.name == "*" else Form.SYMBOL
            return OldImport(statement, alias, scope, form, statement.module, value)
    else:
        path = alias.name
        value = path if alias.asname else local_name(alias)
    if path in api.OLD_MODULES:
        form = Form.MODULE if value == path else Form.DOTTED
        return OldImport(statement, alias, scope, form, path, value)
    if any(module.startswith(f"{value}.") for module in (api.PIPELINE, api.THEIR_RECIPES)):
        return OldImport(statement, alias, scope, Form.PACKAGE, path, value)
    return None


class _Target(NamedTuple):
    module: str
    symbol: str | None
    depth: int
    """How many attributes it takes to get there."""


def _follow(old: OldImport, chain: Sequence[str]) -> _Target | None:
    """The old name that a dotted name leads to."""
    if old.form in (Form.SYMBOL, Form.STAR):
        return _Target(old.module, old.symbol or chain[0], 0)
    for depth in reversed(range(len(chain))):
        module = ".".join([old.value, *chain[1 : depth + 1]])
        if module in api.OLD_MODULES:
            is_last = depth + 1 == len(chain)
            return (
                _Target(module, None, depth)
                if is_last
                else _Target(module, chain[depth + 1], depth + 1)
            )
    return None


def _supplies(old: OldImport, module: str) -> bool:
    """Every `import executorch.x` binds the same name, but not each is there for `module`."""
    if old.form is Form.DOTTED:
        return (old.module in api.THEIR_MODULES) == (module in api.THEIR_MODULES)
    return old.form is not Form.PACKAGE


class Usage:
    def __init__(self, scopes: Scopes, fragments: Sequence[Fragment]) -> None:
        self._scopes = scopes
        self.imports: dict[ast.AST, OldImport] = {
            alias: old
            for statement, scope in scopes.imports
            for alias in statement.names
            if (old := _classify(statement, alias, scope))
        }
        self.references: list[Reference] = []
        self._names = {
            name
            for name, binders in scopes.binders.items()
            if any(binder in self.imports for binder in binders)
        }
        for name, scope in scopes.uses.items():
            if name.id in self._names:
                self._add_name(name, scope)
        for fragment, scope in (*((f, scopes.module) for f in fragments), *self._quoted_code()):
            for match in DOTTED_NAME.finditer(fragment.text):
                self._add(match[0].split("."), [], fragment, scope)
        self._find_names_that_stars_provide()

    def _add_name(self, name: ast.Name, scope: Scope) -> None:
        chain = [name.id]
        nodes: list[ast.expr] = [name]
        while isinstance(parent := self._scopes.parents[nodes[-1]], ast.Attribute):
            chain.append(parent.attr)
            nodes.append(parent)
        self._add(chain, nodes, name, scope)

    def _add(
        self, chain: list[str], nodes: list[ast.expr], root: ast.Name | Fragment, scope: Scope
    ) -> None:
        name = root if isinstance(root, ast.Name) else None
        bindings = self._scopes.resolve(chain[0], name, scope)
        imports = [self.imports[b.node] for b in bindings if b.node in self.imports]
        targets = {old: target for old in imports if (target := _follow(old, chain))}
        if not targets:
            self._note_other_use(chain, name, imports)
            return
        # Of a fallback's two sources, ExecuTorch's has the stricter rules.
        module, symbol, depth = min(targets.values(), key=lambda t: t.module == api.LEGACY)
        if symbol is None and name and isinstance(self._scopes.parents[name], _Test):
            for old in targets:
                old.is_tested = True
            return
        reference = Reference(
            place=nodes[depth] if nodes else root,
            imports=[old for old in targets if _supplies(old, module)] or list(targets),
            module=module,
            symbol=symbol,
            ambiguous=len(targets) < len(bindings)
            or len({target[1:] for target in targets.values()}) > 1
            or any(binding.from_inner_scope for binding in bindings),
        )
        if nodes:
            parent = self._scopes.parents[nodes[depth]]
            if isinstance(parent, ast.Call) and parent.func is reference.place:
                reference.call = parent
        self.references.append(reference)
        for old in reference.imports:
            old.references.append(reference)

    @staticmethod
    def _note_other_use(chain: list[str], name: ast.Name | None, imports: list[OldImport]) -> None:
        """`import a.pipeline` also makes `a.other` work, unless that has its own import."""
        used = ".".join(chain) + "."
        packages = tuple(f"{old.alias.name}." for old in imports if old.form is Form.PACKAGE)
        if not used.startswith(packages):
            for old in imports:
                if old.form is Form.DOTTED:
                    old.also_provides = old.also_provides or name

    def _find_names_that_stars_provide(self) -> None:
        for old in self.imports.values():
            if old.supplies_other_names:
                unbound = (
                    name
                    for name, scope in self._scopes.uses.items()
                    if name.id not in _PREDEFINED
                    and not name.id.startswith("_")
                    and not self._scopes.resolve(name.id, None, scope)
                )
                old.also_provides = next(unbound, None)

    def _quoted_code(self) -> Iterator[tuple[Fragment, Scope]]:
        """Doctests, quoted annotations, `eval("...")` and `globals()["name"]`."""
        for node, text, scope in self._scopes.strings:
            if not any(name in text for name in self._names):
                continue
            code = text if self._is_code(node) else "\n".join(_DOCTEST_LINE.findall(text))
            yield Fragment(code, node.lineno, node.col_offset + 1), scope

    def _is_code(self, string: ast.Constant) -> bool:
        match self._scopes.parents[string]:
            case ast.Call(func=function) if last_name(function) in _EVALUATORS:
                return True
            case ast.Subscript(value=ast.Call(func=ast.Name(id="globals" | "locals" | "vars"))):
                return True
        child: ast.AST = string
        for parent in self._scopes.ancestors(string):
            if child in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
                return True
            child = parent
        return False
