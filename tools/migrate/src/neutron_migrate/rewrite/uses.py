"""Carries out the verdict on one use of the old API."""

from collections.abc import Iterator, Mapping

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.references import Reference
from neutron_migrate.analysis.verdicts import Action, Verdict, is_in_f_string, keeps_spelling
from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.rewrite.calls import to_current_signature, to_recipe
from neutron_migrate.rewrite.names import Names, NewImport
from neutron_migrate.text.edits import Draft, Edit
from neutron_migrate.text.layout import Style
from neutron_migrate.text.source import Fragment

Needs = Mapping[str | None, NewImport]
"""What the new text of a use imports, by name. None stands for the module itself."""


def new_imports(reference: Reference, verdict: Verdict, names: Names, options: Options) -> Needs:
    symbol = reference.symbol
    if verdict.action is Action.LEAVE or symbol is None:
        return {}
    wanted: list[str | None]
    if verdict.recipe:
        module = api.RECIPES
        wanted = ["NXPRecipeType", "NeutronRecipeConfig", api.SUCCESSORS[symbol]]
    elif keeps_spelling(reference, verdict, options):
        return {}
    else:
        module, name = api.new_home(symbol, options.to)
        wanted = [None if options.to == "legacy" else name]
    scopes = [old.scope for old in reference.imports]
    return {name: names.choose(module, name, scopes) for name in wanted}


def use_edits(
    reference: Reference, verdict: Verdict, needs: Needs, facts: Facts, draft: Draft, style: Style
) -> Iterator[Edit]:
    """Each edit builds on the draft with the one before it."""
    symbol, call = reference.symbol, reference.call
    if verdict.action is Action.LEAVE or symbol is None:
        return
    if verdict.action is Action.MOVE and needs:
        assert not isinstance(reference.place, Fragment)
        [new] = needs.values()
        text = new.local if new.name else f"{new.local}.{symbol}"
        yield Edit(*facts.source.span(reference.place), text)
    if call is None:
        return
    layout = None if is_in_f_string(call, facts) else style
    if verdict.recipe:
        local = {name: new.local for name, new in needs.items() if name}
        yield to_recipe(call, symbol, verdict.recipe, local, draft, layout)
    elif verdict.renamed_arguments:
        yield to_current_signature(call, symbol, verdict.renamed_arguments, draft, layout)
