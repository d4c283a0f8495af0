"""Decides, for one use of the old API, where it should end up."""

import ast
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from neutron_migrate.analysis.arguments import Argument, bind, is_current, is_unpacking
from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.recipe_call import RecipeCall, plan_recipe_call
from neutron_migrate.analysis.references import Form, Reference
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal
from neutron_migrate.model.options import Options
from neutron_migrate.text.source import Fragment


class Action(Enum):
    LEAVE = auto()  # It keeps using the module that it uses now.
    MOVE = auto()  # It uses the same name in one of our packages.
    REWRITE = auto()  # It becomes a recipe call.


@dataclass(frozen=True)
class Verdict:
    action: Action
    problem: Refusal | None = None
    recipe: RecipeCall | None = None
    renamed_arguments: list[Argument] = field(default_factory=list)
    """Set if the call must be spelled differently for neutron_legacy."""
    fixed_spelling: bool = False
    """The use cannot be edited, so only its import can change."""


def release_of(module: str, options: Options) -> str | None:
    """The release whose signatures apply. neutron_legacy always has today's."""
    return options.from_version if module == api.PIPELINE else api.RELEASES[-1]


def decide(reference: Reference, facts: Facts) -> Verdict:
    symbol = reference.symbol
    if symbol not in api.LEGACY_NAMES:
        return Verdict(Action.LEAVE, _internal(reference))
    obstacle = _obstacle(reference, facts)
    if obstacle and any(old.form in (Form.DOTTED, Form.PACKAGE) for old in reference.imports):
        return Verdict(Action.LEAVE, obstacle)
    verdict = Verdict(Action.MOVE)
    if symbol in api.SUCCESSORS:
        try:
            verdict = _decide_function(reference, symbol, obstacle, facts)
        except Refusal as refusal:
            return Verdict(Action.LEAVE, refusal)
    problem = None if facts.options.to == "legacy" else verdict.problem
    return replace(verdict, problem=problem, fixed_spelling=obstacle is not None)


def keeps_spelling(reference: Reference, verdict: Verdict, options: Options) -> bool:
    """Whether a moved use goes on reaching its target through the name it has now."""
    forms = {old.form for old in reference.imports}
    if verdict.fixed_spelling or forms <= {Form.SYMBOL, Form.STAR}:
        return True
    assert reference.symbol
    is_home = api.new_home(reference.symbol, options.to)[0] == reference.module
    return is_home or (options.to == "legacy" and forms == {Form.MODULE})


def _internal(reference: Reference) -> Refusal | None:
    if reference.module == api.LEGACY or reference.imports[0].form is Form.SYMBOL:
        return None  # Fine as it is, or reported at the import.
    if reference.symbol:
        return internal_name(reference.symbol)
    return Refusal(Code.INTERNAL_NAME, "the old module itself is used as a value")


def _decide_function(
    reference: Reference, function: str, obstacle: Refusal | None, facts: Facts
) -> Verdict:
    """Raises if not even neutron_legacy would behave the same."""
    call, release = reference.call, release_of(reference.module, facts.options)
    if call is None:
        problem = obstacle or Refusal(Code.FUNCTION_AS_VALUE, f"`{function}` is used as a value")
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
    if obstacle or facts.options.to == "legacy":
        return Verdict(Action.MOVE, obstacle, renamed_arguments=renamed)
    try:
        recipe = plan_recipe_call(arguments, facts.scopes.rebindable)
    except Refusal as refusal:
        return Verdict(Action.MOVE, refusal, renamed_arguments=renamed)
    return Verdict(Action.REWRITE, recipe=recipe)


def _obstacle(reference: Reference, facts: Facts) -> Refusal | None:
    """Why the text of this use must stay as it is."""
    name, place = reference.symbol, reference.place
    if isinstance(place, Fragment):
        message = f"`{name}` is used in a string, a magic or code that does not parse"
        return Refusal(Code.UNEDITABLE_USE, message)
    if reference.ambiguous:
        return Refusal(Code.AMBIGUOUS_NAME, f"`{name}` may be bound to something else here")
    if name in facts.options.patched_elsewhere:
        return Refusal(Code.MOCK, f"another file mocks `{name}` in this module")
    if _is_stuck_in_f_string(reference.call or place, place, facts):
        return Refusal(Code.UNEDITABLE_USE, f"`{name}` cannot be edited in this f-string")
    if "#" in facts.source.segment(place):
        return Refusal(Code.UNEDITABLE_USE, f"a comment splits the dotted name of `{name}`")
    return None


def is_in_f_string(node: ast.AST, facts: Facts) -> bool:
    return any(isinstance(parent, ast.JoinedStr) for parent in facts.scopes.ancestors(node))


def _is_stuck_in_f_string(node: ast.expr, name: ast.expr, facts: Facts) -> bool:
    if not is_in_f_string(node, facts):
        return False
    written = ast.unparse(name)
    # f"{x=}" prints the code itself.
    is_echoed = any(
        isinstance(part, ast.Constant) and written in str(part.value)
        for parent in facts.scopes.ancestors(node)
        if isinstance(parent, ast.JoinedStr)
        for part in parent.values
    )
    # Before Python 3.12, positions in an f-string of several lines can be wrong.
    is_misplaced = facts.source.segment(name) != written
    return is_echoed or is_misplaced or node.lineno != node.end_lineno


def internal_name(name: str) -> Refusal:
    return Refusal(Code.INTERNAL_NAME, f"`{name}` is in neither neutron_recipes nor neutron_legacy")
