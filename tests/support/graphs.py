"""Quantized graphs, ours and the old pipeline's, which cost a fraction of a lowered program."""

import pytest
import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.quantizer.utils import calibrate_and_quantize
from executorch.export import export
from torch.fx.node import map_arg

from neutron_recipes import get_default_quantizer, get_example_input, to_model_input_spec
from neutron_recipes.graph.editing import stored_value
from support.programs import recipe


class _Quantized(BaseException):
    """Ends an export, past its handling of a hook's errors."""


def quantized_graph(model, recipe_type, input_spec, **options):
    def stop(graph):
        raise _Quantized(graph)

    torch.manual_seed(7)
    ours = recipe(recipe_type, input_spec, **options)
    ours.quantization_recipe.post_convert_passes.append(stop)
    with pytest.raises(_Quantized) as end:
        export(model, [get_example_input(to_model_input_spec(input_spec))], ours)
    return end.value.args[0]


def old_quantized(model, recipe_type, input_spec, data):
    torch.manual_seed(7)
    program = torch.export.export(model, get_example_input(input_spec), strict=True)
    quantizer = get_default_quantizer(NeutronTargetSpec("imxrt700"), recipe_type.is_qat)
    return calibrate_and_quantize(program, data, quantizer, is_qat=recipe_type.is_qat)


def listing(graph):
    """The calls with their arguments and stored values, and without names."""
    nodes = [node for node in graph.graph.nodes if node.op not in ("get_attr", "call_module")]

    def argument(node):
        value = stored_value(node)
        return nodes.index(node) if value is None else (value.dtype, value.tolist())

    return [(node.target, map_arg((node.args, node.kwargs), argument)) for node in nodes]
