"""One module's whole path: gather the facts, make a plan, then edit."""

from collections.abc import Sequence

from neutron_migrate.analysis.facts import Facts, gather
from neutron_migrate.analysis.plan import Plan, make_plan
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Diagnostic, FileError, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.rewrite.bindings import import_changes
from neutron_migrate.rewrite.imports import import_edits
from neutron_migrate.rewrite.names import Names
from neutron_migrate.rewrite.uses import new_imports, use_edits
from neutron_migrate.text.edits import Draft, Hunk, apply_hunks
from neutron_migrate.text.layout import Style
from neutron_migrate.text.source import Fragment, parse


def migrate_lines(
    lines: Sequence[str], options: Options, fragments: Sequence[Fragment] = ()
) -> tuple[list[Hunk], Findings]:
    facts = gather(lines, options, fragments)
    if facts.pragmas.skip_file:
        return [], Findings(opted_out=1)
    plan = make_plan(facts)
    hunks = _edit(facts, plan)
    if hunks:
        _check_syntax(apply_hunks(facts.source.text, hunks))
    return hunks, _findings(facts, plan)


def _edit(facts: Facts, plan: Plan) -> list[Hunk]:
    style = Style.infer(facts.source, facts.tree, facts.options.line_length)
    names = Names(facts, plan)
    needs = {r: new_imports(r, v, names, facts.options) for r, v in plan.verdicts.items()}
    draft = Draft(facts.source)
    # Backwards, so that a call is rewritten after the uses inside its arguments.
    for reference in sorted(needs, key=lambda r: facts.source.position(r.place), reverse=True):
        verdict = plan.verdicts[reference]
        draft.add(use_edits(reference, verdict, needs[reference], facts, draft, style))
    draft.add(import_edits(import_changes(facts, plan, needs, names), facts, style))
    return draft.hunks()


def _check_syntax(text: str) -> None:
    try:
        parse(text)
    except SyntaxError as error:
        message = f"the rewritten code would not parse: {error.msg}"
        raise FileError(Code.INTERNAL_ERROR, message) from error


def _findings(facts: Facts, plan: Plan) -> Findings:
    diagnostics = dict.fromkeys(
        Diagnostic(remark.code, remark.message, *facts.source.position(remark.place))
        for remark in plan.remarks
        if not facts.pragmas.cover(remark.place)
    )
    recipes = [verdict.recipe for verdict in plan.verdicts.values() if verdict.recipe]
    return Findings(
        sorted(diagnostics, key=lambda found: (found.line, found.column)),
        calls_found=sum(bool(r.call and r.symbol in api.SUCCESSORS) for r in plan.verdicts),
        calls_rewritten=len(recipes),
        random_calibrations=sum(recipe.calibrates_on_noise for recipe in recipes),
        opted_out=plan.opted_out,
    )
