"""Notes on code that exports for Neutron without the old module. It is never rewritten."""

import ast
from collections.abc import Iterator

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.flows import find_flows
from neutron_migrate.analysis.suggestion import suggest
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.text.source import Fragment


def find_notes(facts: Facts) -> Iterator[Remark]:
    scopes = facts.scopes
    if "NeutronPartitioner" not in facts.source.text:
        return
    copies = [
        binder
        for function in api.SUCCESSORS
        for binder in scopes.binders.get(function, ())
        if isinstance(binder, ast.FunctionDef)
    ]
    if copies:
        name = copies[0].name
        what = (
            "the old module itself, which stays as it is"
            if facts.options.is_old_module
            else "a copy of the old pipeline"
        )
        place = Fragment(
            facts.source.lines[copies[0].lineno - 1], *facts.source.position(copies[0])
        )
        yield Remark(place, Code.OLD_DEFINITION, f"`{name}` is defined here, in {what}")
    has_layouts = "channels_last" in facts.source.text
    for flow in find_flows(scopes):
        if set(copies).isdisjoint(scopes.ancestors(flow.step)):
            yield Remark(flow.step, Code.HAND_WRITTEN_FLOW, suggest(flow, scopes, has_layouts))
