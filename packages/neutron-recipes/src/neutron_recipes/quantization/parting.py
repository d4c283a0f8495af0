"""Gives an operand of `cat` a range of its own, which its other users then keep."""

from collections.abc import Collection
from typing import Any

from torch.fx import GraphModule, Node

from neutron_recipes.graph.operators import calls
from neutron_recipes.graph.provenance import traced_name
from neutron_recipes.scales import annotations, edits


def operand_key(cat: Node, index: int) -> str:
    return f"{traced_name(cat)}[{index}]"


def part_operands(annotated: GraphModule, keys: Collection[str], is_qat: bool) -> None:
    for cat in [node for node in annotated.graph.nodes if calls(node, "cat")]:
        operands: Any = cat.args[0]
        for index, operand in enumerate(operands):
            if operand_key(cat, index) in keys and annotations.input_specs(cat):
                edits.rescale(cat, operand, annotations.observed_spec(is_qat), is_qat)
