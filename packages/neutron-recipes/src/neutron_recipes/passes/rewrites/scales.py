"""Removes the changes of scale between two operators, which Neutron leaves to the CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationSpec,
    SharedQuantizationSpec,
)

from neutron_recipes.graph.operators import calls
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.passes.rewrites.marks import is_made, mark_rescaled_needlessly, mark_rewritable
from neutron_recipes.scales import annotations

# ExecuTorch quantizes these only if the operator before them is.
_INHERITING = (
    *("mean", "amax", "amin", "clamp", "pad"),
    *("slice", "unsqueeze", "squeeze", "transpose", "clone"),
)
# These need a symmetric range, or one range for all inputs.
_DEMANDING = ("bmm", "cat", "maximum", "minimum")


@contextlib.contextmanager
def joined(
    graph: GraphModule, config: NeutronRecipeConfig, recipe_type: NXPRecipeType
) -> Iterator[None]:
    """Around the repairs of an annotated graph. A user's own quantizer keeps its choices."""
    is_on = config.npu_rewrites and recipe_type.delegates
    is_own = config.get_quantizer_fn is not None
    if is_on:
        # First, or the repairs would report the operators that rules have made.
        _settle_operands(graph, is_qat=recipe_type.is_qat, only_made=is_own)
    yield
    if is_own or not recipe_type.delegates:
        return
    for node in filter(_leader_of_unjoined, graph.graph.nodes):
        mark_rewritable(node)
    for node, source in _changes(graph, may_multiply=not config.excludes("aten.mul.Tensor")):
        if is_on:
            _join(node, source, recipe_type.is_qat)
        else:
            mark_rescaled_needlessly(node)


def _settle_operands(graph: GraphModule, *, is_qat: bool, only_made: bool) -> None:
    for node in graph.graph.nodes:
        if only_made and not is_made(node):
            continue
        specs = annotations.input_specs(node)
        if calls(node, "mul") or (calls(node, "add", "sub") and is_made(node)):
            if specs and node.meta["val"].is_floating_point():
                operands = {each: annotations.operand_spec(each, is_qat) for each in specs}
                annotations.annotation(node).input_qspec_map = operands
        elif first := _leader_of_unjoined(node):
            shared = SharedQuantizationSpec(first)
            annotations.annotation(node).input_qspec_map = dict.fromkeys(specs, shared)
            annotations.annotation(node).output_qspec = shared
        elif is_made(node) and calls(node, *_INHERITING) and not annotations.is_annotated(node):
            source = node.all_input_nodes[0]
            annotation = annotations.annotation(node)
            annotation.input_qspec_map = {source: annotations.operand_spec(source, is_qat)}
            annotation.output_qspec = SharedQuantizationSpec((source, node))


def _leader_of_unjoined(node: Node) -> Node | None:
    """A `cat` that was annotated before its inputs has a range for each, which Neutron refuses."""
    if not calls(node, "cat") or type(annotations.output_spec(node)) is not QuantizationSpec:
        return None
    return next(filter(annotations.output_spec, node.all_input_nodes), None)


def _changes(graph: GraphModule, *, may_multiply: bool) -> Iterator[tuple[Node, Node]]:
    """Each operator that wants an input in another scale than it has, and that input."""
    for node in list(graph.graph.nodes):
        for source, spec in annotations.input_specs(node).items():
            given, wanted = _resolved(annotations.output_spec(source)), _resolved(spec)
            differs = given is not None and wanted is not None and _kind(given) != _kind(wanted)
            if differs and (_takes_any(node, spec) or (may_multiply and calls(node, *_DEMANDING))):
                yield node, source


def _join(node: Node, source: Node, is_qat: bool) -> None:
    """Let the operator take its input as it comes, or else rescale that on the NPU."""
    spec = annotations.input_specs(node)[source]
    if _takes_any(node, spec):
        annotations.annotation(node).input_qspec_map[source] = SharedQuantizationSpec(source)
    else:
        scaling = annotations.add_scaling(node, source, 1, is_qat)
        annotations.annotation(scaling).output_qspec = _resolved(spec)
        annotations.replace_input(node, source, scaling)


def _takes_any(node: Node, spec: Any) -> bool:
    is_observed = type(spec) is QuantizationSpec and spec.qscheme == torch.per_tensor_affine
    return is_observed or calls(node, "mul")


def _resolved(spec: Any) -> Any:
    while isinstance(spec, SharedQuantizationSpec):
        if isinstance(shared := spec.edge_or_node, Node):
            spec = annotations.output_spec(shared)
        else:
            spec = annotations.input_specs(shared[1]).get(shared[0])
    return spec if isinstance(spec, (QuantizationSpec, FixedQParamsQuantizationSpec)) else None


def _kind(spec: Any) -> tuple[Any, ...]:
    """torchao gives neighbours one range if they agree in these."""
    names = ("dtype", "quant_min", "quant_max", "qscheme", "scale", "zero_point")
    return tuple(getattr(spec, name, None) for name in names)
