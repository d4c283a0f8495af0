"""Decides, for one use of the old API, where it should end up."""

import ast
from dataclasses import dataclass, field
from enum import Enum, auto

from neutron_migrate import api
from neutron_migrate.arguments import Argument, bind, is_current, is_unpacking
from neutron_migrate.diagnostics import Code, Refusal
from neutron_migrate.options import Options
from neutron_migrate.recipe_call import RecipeCall, plan_recipe_call
from neutron_migrate.references import Form, Reference
from neutron_migrate.scopes import Scopes
from neutron_migrate.source import Fragment, Source


class Action(Enum):
    LEAVE = auto()  # It keeps using the module that it uses now.
    MOVE = auto()  # It uses the same name in one of our packages.
    REWRITE = auto()  # It becomes a recipe call.


@dataclass
class Verdict:
    action: Action
    problem: Refusal | None = None
    recipe: RecipeCall | None = None
    renamed_arguments: list[Argument] = field(default_factory=list)
    """Set if the call must be spelled differently for neutron_legacy."""
    fixed_spelling: bool = False
    """The use cannot be edited, so only its import can change."""


class Judge:
    def __init__(self, source: Source, scopes: Scopes, options: Options) -> None:
        self._source = source
        self._scopes = scopes
        self._options = options

    def release(self, module: str) -> str | None:
        """The release whose signatures apply. neutron_legacy always has today's."""
        return self._options.from_version if module == api.PIPELINE else api.RELEASES[-1]

    def decide(self, reference: Reference) -> Verdict:
        symbol = reference.symbol
        if symbol not in api.LEGACY_NAMES:
            return Verdict(Action.LEAVE, self._internal(reference))
        obstacle = self._obstacle(reference)
        if obstacle and any(old.form in (Form.DOTTED, Form.PACKAGE) for old in reference.imports):
            return Verdict(Action.LEAVE, obstacle)
        verdict = Verdict(Action.MOVE)
        if symbol in api.SUCCESSORS:
            try:
                verdict = self._decide_function(reference, symbol, obstacle)
            except Refusal as refusal:
                return Verdict(Action.LEAVE, refusal)
        if self._options.to == "legacy":
            verdict.problem = None
        verdict.fixed_spelling = obstacle is not None
        return verdict

    @staticmethod
    def _internal(reference: Reference) -> Refusal | None:
        if reference.module == api.LEGACY or reference.imports[0].form is Form.SYMBOL:
            return None  # Fine as it is, or reported at the import.
        if reference.symbol:
            return internal_name(reference.symbol)
        return Refusal(Code.INTERNAL_NAME, "the old module itself is used as a value")

    def _decide_function(
        self, reference: Reference, function: str, obstacle: Refusal | None
    ) -> Verdict:
        """Raises if not even neutron_legacy would behave the same."""
        call, release = reference.call, self.release(reference.module)
        if call is None:
            problem = obstacle or Refusal(
                Code.FUNCTION_AS_VALUE, f"`{function}` is used as a value"
            )
            if release in api.OLDER_RELEASES:
                raise problem
            return Verdict(Action.MOVE, problem)

        arguments = bind(call, function, release)
        if is_unpacking(call):
            message = f"`*` or `**` hides arguments of `{function}`"
            obstacle = obstacle or Refusal(Code.UNPACKED_ARGUMENTS, message)
        renamed = [] if is_current(call, function, arguments) else arguments
        if obstacle and renamed:
            raise obstacle
        if obstacle or self._options.to == "legacy":
            return Verdict(Action.MOVE, obstacle, renamed_arguments=renamed)
        try:
            recipe = plan_recipe_call(arguments, self._scopes.rebindable)
        except Refusal as refusal:
            return Verdict(Action.MOVE, refusal, renamed_arguments=renamed)
        return Verdict(Action.REWRITE, recipe=recipe)

    def _obstacle(self, reference: Reference) -> Refusal | None:
        """Why the text of this use must stay as it is."""
        name, place = reference.symbol, reference.place
        if isinstance(place, Fragment):
            message = f"`{name}` is used in a string, a magic or code that does not parse"
            return Refusal(Code.UNEDITABLE_USE, message)
        if reference.ambiguous:
            return Refusal(Code.AMBIGUOUS_NAME, f"`{name}` may be bound to something else here")
        if name in self._options.patched_elsewhere:
            return Refusal(Code.MOCK, f"another file mocks `{name}` in this module")
        if self._is_stuck_in_f_string(reference.call or place, place):
            return Refusal(Code.UNEDITABLE_USE, f"`{name}` cannot be edited in this f-string")
        if "#" in self._source.segment(place):
            return Refusal(Code.UNEDITABLE_USE, f"a comment splits the dotted name of `{name}`")
        return None

    def is_in_f_string(self, node: ast.AST) -> bool:
        return any(isinstance(parent, ast.JoinedStr) for parent in self._scopes.ancestors(node))

    def _is_stuck_in_f_string(self, node: ast.expr, name: ast.expr) -> bool:
        if not self.is_in_f_string(node):
            return False
        written = ast.unparse(name)
        # f"{x=}" prints the code itself.
        is_echoed = any(
            isinstance(part, ast.Constant) and written in str(part.value)
            for parent in self._scopes.ancestors(node)
            if isinstance(parent, ast.JoinedStr)
            for part in parent.values
        )
        # Before Python 3.12, positions in an f-string of several lines can be wrong.
        is_misplaced = self._source.segment(name) != written
        return is_echoed or is_misplaced or node.lineno != node.end_lineno


def internal_name(name: str) -> Refusal:
    return Refusal(Code.INTERNAL_NAME, f"`{name}` is in neither neutron_recipes nor neutron_legacy")
