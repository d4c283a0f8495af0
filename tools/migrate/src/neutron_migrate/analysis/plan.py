"""Joins the verdicts on single uses and imports into one plan that is consistent."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.import_verdicts import decide_import, is_opted_out
from neutron_migrate.analysis.mentions import find_mentions
from neutron_migrate.analysis.mocks import find_mocks
from neutron_migrate.analysis.references import OldImport, Reference
from neutron_migrate.analysis.verdicts import (
    Action,
    Verdict,
    decide,
    is_in_question,
    keeps_spelling,
)
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal


@dataclass(frozen=True)
class Plan:
    verdicts: Mapping[Reference, Verdict]
    staying: frozenset[OldImport]
    """Imports that must go on naming the module that they name now."""
    exported: frozenset[OldImport]
    """Imports whose name must go on existing, whatever becomes of its uses."""
    mocks: frozenset[tuple[str, str]]
    """The names that are mocked here, each after its module."""
    unfollowed: frozenset[str]
    """Old modules that the code reaches in ways that cannot be followed."""
    remarks: tuple[Remark, ...]
    opted_out: int


def make_plan(facts: Facts) -> Plan:
    mocks = [mock for mock in find_mocks(facts) if is_in_question(mock.module, facts.options)]
    mentions = find_mentions(facts, {mock.place for mock in mocks})
    mocked, mocking = {mock.name for mock in mocks}, {mock.reference for mock in mocks}
    open_questions = [r for r in facts.usage.references if r not in mocking]
    skipped = {r for r in open_questions if _is_skipped(r, facts)}
    verdicts = dict.fromkeys(facts.usage.references, Verdict(Action.LEAVE))
    verdicts |= {r: _decide(r, mocked, facts) for r in open_questions if r not in skipped}
    imports = {old: decide_import(old, facts) for old in facts.usage.imports.values()}

    remarks = [m.remark for m in mocks if facts.options.to == "recipes" or m.module == api.PIPELINE]
    remarks += mentions
    remarks += [Remark(r.place, p.code, p.message) for r, v in verdicts.items() if (p := v.problem)]
    remarks += [Remark(i.alias, p.code, p.message) for i, v in imports.items() if (p := v.problem)]
    plan = Plan(
        verdicts,
        staying=frozenset(old for old, verdict in imports.items() if verdict.stays),
        exported=frozenset(old for old, v in imports.items() if v.is_exported or old.is_tested),
        mocks=frozenset((mock.module, mock.name) for mock in mocks),
        unfollowed=frozenset(m.module for m in mentions if not m.code.is_note),
        remarks=tuple(remarks),
        opted_out=len(skipped) + sum(verdict.is_opted_out for verdict in imports.values()),
    )
    return leave(plan, facts)


def _is_skipped(reference: Reference, facts: Facts) -> bool:
    is_covered = facts.pragmas.cover(reference.call or reference.place)
    return is_covered or any(is_opted_out(old, facts) for old in reference.imports)


def _decide(reference: Reference, mocked: Collection[str], facts: Facts) -> Verdict:
    if reference.symbol in mocked:
        return Verdict(Action.LEAVE, Refusal(Code.MOCK, f"this file mocks `{reference.symbol}`"))
    if (reference.module, reference.symbol) in facts.options.mocked_elsewhere:
        return Verdict(Action.LEAVE, Refusal(Code.MOCK, f"another file mocks `{reference.symbol}`"))
    return decide(reference, facts)


def leave(
    plan: Plan,
    facts: Facts,
    references: Iterable[Reference] = (),
    imports: Iterable[OldImport] = (),
    remarks: Iterable[Remark] = (),
) -> Plan:
    """A use that is left keeps its import, and so do the other uses that go by that name."""
    verdicts = {**plan.verdicts, **dict.fromkeys(references, Verdict(Action.LEAVE))}
    left = (r for r, verdict in verdicts.items() if verdict.action is Action.LEAVE)
    staying = plan.staying.union(imports, *(reference.imports for reference in left))
    followers = [
        reference
        for reference, verdict in verdicts.items()
        if verdict.action is Action.MOVE
        and keeps_spelling(reference, verdict, facts.options)
        and not staying.isdisjoint(reference.imports)
    ]
    plan = replace(plan, verdicts=verdicts, staying=staying, remarks=(*plan.remarks, *remarks))
    return leave(plan, facts, followers) if followers else plan
