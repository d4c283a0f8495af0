"""Tries every rule on a captured graph."""

from collections.abc import Container, Sequence
from typing import Protocol

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Findings
from neutron_recipes.graph.operators import operator_name
from neutron_recipes.graph.provenance import traced_name
from neutron_recipes.graph.retracing import substitute
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.passes.repairs.schedule import repair_captured
from neutron_recipes.passes.rewrites.marks import is_made, mark_rewritable
from neutron_recipes.passes.rewrites.rules import (
    batch_norm,
    ceil_mode,
    clipping,
    contiguous,
    division,
    expansion,
    global_pool,
    glu,
    grouped_convolution,
    hardsigmoid,
    in_place,
    no_op,
    parts,
    same_padding,
    silu,
    square,
    standardisation,
    strided_linear,
    subtraction,
    summation,
)
from neutron_recipes.passes.rewrites.scope import Scope, whole_of


class Rule(Protocol):
    @property
    def EMITS(self) -> Sequence[str]:
        """The edge operators that it leads to. It is left out if one of them is excluded."""

    def applies(self, node: Node, scope: Scope) -> bool:
        """Whether `rewrite` gives equal values, in operators that Neutron takes."""

    def rewrite(self, node: Node, scope: Scope) -> Node:
        """The node that takes `node`'s place."""


# The first that applies is used.
RULES: tuple[Rule, ...] = (
    *(standardisation, division, subtraction, square, summation, silu, hardsigmoid, glu, clipping),
    *(same_padding, grouped_convolution, strided_linear, batch_norm, ceil_mode, global_pool),
    *(parts, expansion, contiguous, no_op, in_place),
)


def rewrite_captured(
    graph: GraphModule,
    config: NeutronRecipeConfig,
    recipe_type: NXPRecipeType,
    findings: Findings,
    *,
    trains: bool,
    kept_float: Container[str] = (),
) -> None:
    """Without `npu_rewrites`, only note where a rule applies, so that `explain` can say so."""
    if not recipe_type.delegates:
        return
    scope = Scope(graph, config.target, is_qat=recipe_type.is_qat, trains=trains)
    rules = [rule for rule in RULES if not config.excludes(*rule.EMITS)]
    pending = list(reversed(graph.graph.nodes))
    while pending:
        node = pending.pop()
        if not scope.can_replace(node) or traced_name(node) in kept_float:
            continue
        if config.excludes(operator_name(whole_of(node))):
            continue
        rule = next((each for each in rules if each.applies(node, scope)), None)
        if rule and config.npu_rewrites:
            substitute(node, new := rule.rewrite(node, scope))
            # Such as a grouped convolution, once its padding is in numbers.
            pending += [new] if is_made(new) else []
        elif rule:
            mark_rewritable(node)
            mark_rewritable(whole_of(node))
    if config.npu_rewrites:
        graph.graph.eliminate_dead_code()
        # Operators that have become neighbours may meet a fault.
        repair_captured(graph, findings, recipe_type)
