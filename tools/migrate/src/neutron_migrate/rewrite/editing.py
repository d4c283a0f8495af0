"""Carries out a plan: first the uses, then the imports, then what that has made redundant."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.plan import Plan
from neutron_migrate.analysis.references import Reference
from neutron_migrate.analysis.verdicts import Action, Verdict, is_in_f_string
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, FileError
from neutron_migrate.rewrite.bindings import Changes, Needs
from neutron_migrate.rewrite.calls import to_current_signature, to_recipe, with_old_bytes
from neutron_migrate.rewrite.fallbacks import fallback_edits
from neutron_migrate.rewrite.imports import import_edits
from neutron_migrate.text.directives import write_call
from neutron_migrate.text.edits import Draft, Edit, Hunk
from neutron_migrate.text.source import Fragment, parse
from neutron_migrate.text.style import Style


def edit(
    facts: Facts, plan: Plan, needs: Mapping[Reference, Needs], changes: Changes
) -> list[Hunk]:
    options = facts.options
    style = Style.infer(facts.source, facts.tree, options.line_length, options.line_limit)
    draft = Draft(facts.source)
    # Backwards, so that a call is rewritten after the uses inside its arguments.
    for reference in sorted(needs, key=lambda r: facts.source.position(r.place), reverse=True):
        verdict = plan.verdicts[reference]
        draft.add(_name_edits(reference, verdict, needs[reference], facts))
        draft.add(_call_edits(reference, verdict, needs[reference], facts, draft, style))
    draft.add(import_edits(changes, facts, style))
    draft.add(fallback_edits(changes, facts.scopes, draft))
    hunks = draft.hunks()
    for start, end in _changed_statements(hunks, facts):
        _check_syntax(draft.text(start, end))
    return hunks


def _name_edits(
    reference: Reference, verdict: Verdict, needs: Needs, facts: Facts
) -> Iterator[Edit]:
    if verdict.action is Action.MOVE and needs:
        assert not isinstance(reference.place, Fragment)
        [new] = needs.values()
        text = new.local if new.name else f"{new.local}.{reference.symbol}"
        yield Edit(*facts.source.span(reference.place), text)


def _call_edits(
    reference: Reference, verdict: Verdict, needs: Needs, facts: Facts, draft: Draft, style: Style
) -> list[Edit]:
    function, call = reference.symbol, reference.call
    if not (function and call and verdict.edits_call):
        return []
    suffix = ""
    if verdict.recipe:
        local = {name: new.local for name, new in needs.items() if name}
        new = to_recipe(call, function, verdict.recipe, local, draft, facts.options.keep_old_bytes)
        suffix = ".get_executorch_program_manager()" if function == api.EXECUTORCH else ""
    elif verdict.is_renamed:
        new = to_current_signature(call, function, verdict.arguments, draft)
    else:
        new = with_old_bytes(call, draft)
    if is_in_f_string(call, facts):
        return [Edit(*facts.source.span(call), f"{new.flat()}{suffix}")]
    return write_call(call, new, suffix, facts.source, style)


def _changed_statements(hunks: Sequence[Hunk], facts: Facts) -> Iterator[tuple[int, int]]:
    """Stretches of whole top-level statements that hold all the changes."""
    pairs = pairwise(facts.tree.body)
    ends = (first.end_lineno or 0 for first, second in pairs if second.lineno != first.end_lineno)
    borders = [0, *ends, len(facts.source.lines)]
    ranges: list[tuple[int, int]] = []
    for hunk in hunks:
        start, stop = (
            borders[bisect_right(borders, hunk.start) - 1],
            borders[bisect_left(borders, hunk.stop)],
        )
        if ranges and start < ranges[-1][1]:
            start = ranges.pop()[0]
        ranges.append((start, stop))
    line_span = facts.source.line_span
    return ((line_span(start)[0], line_span(stop - 1)[1]) for start, stop in ranges)


def _check_syntax(text: str) -> None:
    try:
        parse(f"{text}\n")
    except SyntaxError as error:
        message = f"the rewritten code would not parse: {error.msg}"
        raise FileError(Code.INTERNAL_ERROR, message) from error
