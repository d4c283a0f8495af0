"""One module's whole path: gather the facts, make a plan, then edit."""

from collections.abc import Sequence
from dataclasses import replace

from neutron_migrate.analysis.bonds import bind_together
from neutron_migrate.analysis.facts import Facts, Remark, gather
from neutron_migrate.analysis.notes import find_notes
from neutron_migrate.analysis.plan import Plan, leave, make_plan
from neutron_migrate.analysis.references import Form
from neutron_migrate.analysis.verdicts import Action
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Diagnostic, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.model.traits import Traits
from neutron_migrate.rewrite.bindings import import_changes, new_imports
from neutron_migrate.rewrite.names import Names
from neutron_migrate.text.edits import Hunk
from neutron_migrate.text.source import Fragment


def migrate_lines(
    lines: Sequence[str], options: Options, fragments: Sequence[Fragment] = ()
) -> tuple[list[Hunk], Findings]:
    facts = gather(lines, options, fragments)
    plan = make_plan(facts)
    is_foreign = options.is_in_executorch_backend or options.is_linked_in
    if options.is_read_only or is_foreign or facts.pragmas.skip_file:
        return [], _left_whole(facts, plan)
    plan, traits = bind_together(plan, facts)

    names = Names(facts, plan)
    needs = {r: new_imports(r, verdict, names, options) for r, verdict in plan.verdicts.items()}
    changes = import_changes(facts, plan, needs, names)
    findings = _findings(facts, plan, traits)
    findings.has_changes = bool(changes) or any(v.edits_call for v in plan.verdicts.values())
    if not (findings.has_changes and options.makes_edits):
        return [], findings
    # Loading libcst takes longer than checking thousands of files, so it waits until here.
    from neutron_migrate.rewrite.editing import edit

    return edit(facts, plan, needs, changes), findings


def _left_whole(facts: Facts, plan: Plan) -> Findings:
    """Other files still have to reckon with it."""
    imports = facts.usage.imports.values()
    _, traits = bind_together(leave(plan, facts, plan.verdicts, imports), facts)
    if facts.options.is_in_executorch_backend:
        # It is their recipes, so it holds back specs alone.
        traits = replace(traits, uses_their_recipes=False, keeps_their_recipes=None)
    if facts.options.is_read_only or facts.pragmas.skip_file:
        return Findings(traits=traits, is_skipped=True, opted_out=1)
    code, message = Code.OUTSIDE_PROJECT, "a link leads to this file, which is outside the project"
    if facts.options.is_in_executorch_backend:
        code = Code.EXECUTORCH_ITSELF
        message = "this is ExecuTorch's own backend, which neutron_recipes builds on, so it stays"
    moving = [old for old in imports if old not in plan.staying and old.form is not Form.PACKAGE]
    if facts.options.to == "legacy":
        moving = [old for old in moving if old.module != api.LEGACY]
    remarks = [Remark(old.statement, code, message) for old in moving]
    return Findings(_diagnostics([*remarks, *plan.remarks], facts), traits)


def _findings(facts: Facts, plan: Plan, traits: Traits) -> Findings:
    recipes = [verdict.recipe for verdict in plan.verdicts.values() if verdict.recipe]
    is_near_theirs = traits.uses_their_recipes or bool(facts.options.recipes_held)
    return Findings(
        _diagnostics([*plan.remarks, *find_notes(facts)], facts),
        traits,
        stays_with_their_recipes=is_near_theirs and not facts.options.from_their_recipes,
        configs_moved=sum(
            bool(r.call) and r.symbol == "NeutronRecipeConfig" and verdict.action is Action.MOVE
            for r, verdict in plan.verdicts.items()
        ),
        calls_found=sum(bool(r.call and r.symbol in api.SUCCESSORS) for r in plan.verdicts),
        calls_rewritten=len(recipes),
        random_calibrations=sum(recipe.calibrates_on_noise for recipe in recipes),
        opted_out=plan.opted_out,
    )


def _diagnostics(remarks: Sequence[Remark], facts: Facts) -> list[Diagnostic]:
    unique = dict.fromkeys(
        Diagnostic(remark.code, remark.message, *facts.source.position(remark.place))
        for remark in remarks
        if not facts.pragmas.cover(remark.place)
    )
    return sorted(unique, key=lambda found: (found.line, found.column))
