"""Joins the verdicts on single uses and imports into one plan that is consistent."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.import_verdicts import decide_import, is_opted_out
from neutron_migrate.analysis.mentions import find_mentions, mock_through
from neutron_migrate.analysis.references import OldImport, Reference
from neutron_migrate.analysis.verdicts import Action, Verdict, decide, keeps_spelling
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal


@dataclass(frozen=True)
class Plan:
    verdicts: Mapping[Reference, Verdict]
    staying: frozenset[OldImport]
    """Imports that must go on naming the module that they name now."""
    exported: frozenset[OldImport]
    """Imports whose name must go on existing, whatever becomes of its uses."""
    remarks: tuple[Remark, ...]
    opted_out: int


def make_plan(facts: Facts) -> Plan:
    plan = _leave(_first_plan(facts), (), facts)
    return _hold_back_input_specs(plan, facts)


def _first_plan(facts: Facts) -> Plan:
    references = facts.usage.references
    mocks = {r: mock for r in references if (mock := mock_through(r, facts.scopes))}
    mentions = [*find_mentions(facts.scopes, facts.usage, facts.fragments), *mocks.values()]
    mocked = {mention.mocked for mention in mentions if mention.mocked}
    skipped = {r for r in references if r not in mocks and _is_skipped(r, facts)}
    left = Verdict(Action.LEAVE)
    verdicts = {
        r: left if r in mocks or r in skipped else _decide(r, mocked, facts) for r in references
    }
    imports = {old: decide_import(old, facts) for old in facts.usage.imports.values()}

    remarks: list[Remark] = [
        m for m in mentions if m.module == api.PIPELINE or facts.options.to == "recipes"
    ]
    remarks += [Remark(r.place, p.code, p.message) for r, v in verdicts.items() if (p := v.problem)]
    remarks += [Remark(i.alias, p.code, p.message) for i, v in imports.items() if (p := v.problem)]
    return Plan(
        verdicts,
        staying=frozenset(old for old, verdict in imports.items() if verdict.stays),
        exported=frozenset(old for old, v in imports.items() if v.is_exported or old.is_tested),
        remarks=tuple(remarks),
        opted_out=len(skipped) + sum(verdict.is_opted_out for verdict in imports.values()),
    )


def _is_skipped(reference: Reference, facts: Facts) -> bool:
    is_covered = facts.pragmas.cover(reference.call or reference.place)
    return is_covered or any(is_opted_out(old, facts) for old in reference.imports)


def _decide(reference: Reference, mocked: Collection[str], facts: Facts) -> Verdict:
    if reference.symbol in mocked:
        return Verdict(Action.LEAVE, Refusal(Code.MOCK, f"this file mocks `{reference.symbol}`"))
    return decide(reference, facts)


def _leave(plan: Plan, references: Iterable[Reference], facts: Facts) -> Plan:
    """A use that is left keeps its import, and so do the other uses that go by that name."""
    verdicts = {**plan.verdicts, **dict.fromkeys(references, Verdict(Action.LEAVE))}
    left = (r for r, verdict in verdicts.items() if verdict.action is Action.LEAVE)
    staying = plan.staying.union(*(reference.imports for reference in left))
    followers = [
        reference
        for reference, verdict in verdicts.items()
        if verdict.action is Action.MOVE
        and keeps_spelling(reference, verdict, facts.options)
        and not staying.isdisjoint(reference.imports)
    ]
    plan = replace(plan, verdicts=verdicts, staying=staying)
    return _leave(plan, followers, facts) if followers else plan


def _hold_back_input_specs(plan: Plan, facts: Facts) -> Plan:
    from_pipeline = {r: v for r, v in plan.verdicts.items() if r.module == api.PIPELINE}
    is_left = any(
        reference.symbol in api.SPEC_CONSUMERS and verdict.action is Action.LEAVE
        for reference, verdict in from_pipeline.items()
    )
    uses_sibling = not facts.options.is_in_executorch_tests and any(
        f"{getattr(statement, 'module', '')}.{alias.name}.".lstrip(".").startswith(
            api.SPEC_CONSUMING_MODULES
        )
        for statement, _ in facts.scopes.imports
        for alias in statement.names
    )
    if not (is_left or uses_sibling):
        return plan
    held = [
        reference
        for reference, verdict in from_pipeline.items()
        if reference.symbol in api.SPEC_PRODUCERS and verdict.action is Action.MOVE
    ]
    reason = "stays: ExecuTorch's functions refuse our specs"
    remarks = (
        Remark(r.imports[0].alias, Code.SPEC_HELD_BACK, f"`{r.symbol}` {reason}") for r in held
    )
    return _leave(replace(plan, remarks=(*plan.remarks, *remarks)), held, facts)
