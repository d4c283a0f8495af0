"""ExecuTorch's TFLite converter, with a way in between two operators."""

from typing import Any

from executorch.backends.nxp.backend.edge_program_converter import EdgeProgramToIRConverter
from torch.fx import Node

from neutron_recipes.upstream.private_names import edge_ops

_stock_process_nodes = EdgeProgramToIRConverter._process_nodes


class FormatKeepingConverter(EdgeProgramToIRConverter):
    """Hides from other operators, and from the outputs, how `permute` relabels its tensors."""

    def _process_nodes(self, nodes: list[Node], conversion_context: Any) -> None:
        builder = conversion_context.tflite_builder
        relabelled = {}
        for node in nodes:
            is_permute = node.target == edge_ops.aten.permute_copy.default
            tensors = builder.get_tensors().vector if is_permute else ()
            formats = [(each, each.tensor_format) for each in tensors if _is_computed(each)]
            _stock_process_nodes(self, [node], conversion_context)
            for tensor, own in formats:
                if tensor.tensor_format != own:
                    relabelled[tensor] = tensor.tensor_format
                    tensor.tensor_format = own
        # The optimizer gets what it always got, so that sound graphs keep their bytes.
        for tensor, label in relabelled.items():
            if tensor.name not in conversion_context.edge_program_signature.user_outputs:
                tensor.tensor_format = label


def _is_computed(tensor: Any) -> bool:
    return tensor.tmp_buffer is None or tensor.tmp_buffer.data is None
