"""Decides, for one use of the old API, where it should end up."""

import ast
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from neutron_migrate.analysis.arguments import Argument, bind, is_current, is_unpacking
from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.recipe_call import RecipeCall, plan_recipe_call
from neutron_migrate.analysis.references import Form, Reference, last_name
from neutron_migrate.analysis.scopes import local_name
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal
from neutron_migrate.model.options import Options
from neutron_migrate.text.source import Fragment

_TYPE_TESTS = ("cast", "fields", "isinstance", "issubclass")


class Action(Enum):
    LEAVE = auto()  # It keeps using the module that it uses now.
    MOVE = auto()  # It uses the same name in one of our packages.
    REWRITE = auto()  # It becomes a recipe call.


@dataclass(frozen=True)
class Verdict:
    action: Action
    problem: Refusal | None = None
    recipe: RecipeCall | None = None
    arguments: list[Argument] = field(default_factory=list)
    is_renamed: bool = False
    """The call must be spelled differently for neutron_legacy."""
    adds_keep_old_bytes: bool = False
    fixed_spelling: bool = False
    """The use cannot be edited, so only its import can change."""

    @property
    def edits_call(self) -> bool:
        return bool(self.recipe) or self.is_renamed or self.adds_keep_old_bytes


def release_of(module: str, options: Options) -> str | None:
    """The release whose signatures apply. neutron_legacy always has today's."""
    return options.from_version if module == api.PIPELINE else api.RELEASES[-1]


def is_in_question(module: str, options: Options) -> bool:
    return options.from_their_recipes or module not in api.THEIR_MODULES


def decide(reference: Reference, facts: Facts) -> Verdict:
    symbol = reference.symbol
    if not is_in_question(reference.module, facts.options):
        return Verdict(Action.LEAVE)
    if symbol not in api.OLD_MODULES[reference.module]:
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
    elif symbol == "NeutronRecipeConfig" and facts.options.keep_old_bytes:
        verdict = _decide_config(reference, obstacle, facts)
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
        what = "`*` or `**`" if "*" in facts.source.segment(call) else "`...`"
        message = f"{what} hides arguments of `{function}`"
        obstacle = obstacle or Refusal(Code.UNPACKED_ARGUMENTS, message)
    is_renamed = not is_current(call, function, arguments)
    if obstacle and is_renamed:
        raise obstacle
    if obstacle or facts.options.to == "legacy":
        return Verdict(Action.MOVE, obstacle, arguments=arguments, is_renamed=is_renamed)
    try:
        recipe = plan_recipe_call(arguments, facts.scopes)
    except Refusal as refusal:
        return Verdict(Action.MOVE, refusal, arguments=arguments, is_renamed=is_renamed)
    return Verdict(Action.REWRITE, recipe=recipe, arguments=arguments)


def _decide_config(reference: Reference, obstacle: Refusal | None, facts: Facts) -> Verdict:
    """One of ExecuTorch's configs, which is to be given `keep_old_bytes`."""
    if reference.call and not obstacle:
        return Verdict(Action.MOVE, adds_keep_old_bytes=True)
    holder = (
        None if isinstance(reference.place, Fragment) else facts.scopes.parents[reference.place]
    )
    is_type = not isinstance(holder, ast.Call) or last_name(holder.func) in _TYPE_TESTS
    if obstacle or not is_type:
        message = "keep_old_bytes cannot be written into the configs that are made here"
        return Verdict(
            Action.LEAVE, Refusal(obstacle.code if obstacle else Code.FUNCTION_AS_VALUE, message)
        )
    return Verdict(Action.MOVE)


def _obstacle(reference: Reference, facts: Facts) -> Refusal | None:
    """Why the text of this use must stay as it is."""
    name, place = reference.symbol, reference.place
    if isinstance(place, Fragment):
        message = f"`{name}` is used in a string, a magic or code that does not parse"
        return Refusal(Code.UNEDITABLE_USE, message)
    if reference.ambiguous:
        return Refusal(Code.AMBIGUOUS_NAME, f"`{name}` may be bound to something else here")
    if _is_patched_elsewhere(reference, facts.options):
        return Refusal(Code.MOCK, f"another file mocks `{name}` in this module")
    if _is_stuck_in_f_string(reference.call or place, place, facts):
        return Refusal(Code.UNEDITABLE_USE, f"`{name}` cannot be edited in this f-string")
    if "#" in facts.source.segment(place):
        return Refusal(Code.UNEDITABLE_USE, f"a comment splits the dotted name of `{name}`")
    return None


def _is_patched_elsewhere(reference: Reference, options: Options) -> bool:
    names = {reference.symbol, *(local_name(old.alias) for old in reference.imports)}
    return not options.patched_elsewhere.isdisjoint(names)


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
