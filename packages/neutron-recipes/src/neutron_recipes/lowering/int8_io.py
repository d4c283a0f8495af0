"""`remove_quant_io_ops`: int8 inputs and outputs, for every method."""

import logging
from collections.abc import Callable

from executorch.exir import EdgeProgramManager
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.errors import ModelError
from neutron_recipes.graph.io import scale_method_prefix, user_inputs, user_outputs
from neutron_recipes.graph.operators import is_static_dequantize, is_static_quantize

logger = logging.getLogger(__name__)


def boundary_nodes(program: ExportedProgram) -> set[Node]:
    """The nodes that quantize the program's inputs and dequantize its outputs."""
    users = (user for node in user_inputs(program) for user in node.users)
    return {
        *filter(is_static_quantize, users),
        *filter(is_static_dequantize, user_outputs(program).values()),
    }


def remove_quant_io_ops(manager: EdgeProgramManager) -> EdgeProgramManager:
    return manager.transform({method: [_removal(manager, method)] for method in manager.methods})


def _removal(manager: EdgeProgramManager, method: str) -> Callable[[GraphModule], PassResult]:
    program = manager.exported_program(method)
    prefix = scale_method_prefix(method)
    io_passes = (
        QuantizeInputs(None, _quantized_inputs(program, method), prefix, program),
        QuantizeOutputs(None, _quantized_outputs(program, method), prefix, program),
    )

    def remove_io_quantization(graph: GraphModule) -> PassResult:
        for io_pass in io_passes:
            io_pass.call(graph)
            # Set only now: given a manager, the pass would edit `forward`, not `program`.
            io_pass.edge_program_manager = manager
            io_pass.edge_manager_update_quant_config_methods_all()
        return PassResult(graph, True)

    return remove_io_quantization


def _quantized_inputs(program: ExportedProgram, method: str) -> list[int]:
    indices = []
    for index, node in enumerate(user_inputs(program)):
        if not any(map(is_static_quantize, node.users)):
            if node.users:
                _warn_if_float(node, f"Input {index}", method)
        elif len(node.users) == 1:
            indices.append(index)
        else:
            raise ModelError(
                f"remove_quant_io_ops cannot make input {index} of method {method!r} int8: it is "
                "used both quantized and as a float, or with several scales. Turn the option off."
            )
    return indices


def _quantized_outputs(program: ExportedProgram, method: str) -> list[int]:
    indices = []
    for index, node in user_outputs(program).items():
        if is_static_dequantize(node):
            indices.append(index)
        else:
            _warn_if_float(node, f"Output {index}", method)
    return indices


def _warn_if_float(node: Node, what: str, method: str) -> None:
    if node.meta["val"].is_floating_point():
        logger.warning(
            "%s of method %r stays float despite remove_quant_io_ops: it is not quantized.",
            what,
            method,
        )
