"""Near a convolution, the converter labels the NHWC tensors of a `permute` as NCHW."""

import copy
import dataclasses
from typing import Any

from executorch.backends.nxp.backend.data_format import NXP_NODE_FORMAT
from executorch.backends.nxp.backend.edge_program_converter import EdgeProgramToIRConverter
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls
from neutron_recipes.toolchain.host_backend import Conversion
from neutron_recipes.upstream.converter import FormatKeepingConverter

FAULT = Fault(
    "permute_format",
    harm="what follows it, or the partition's output, gets its dimensions in the wrong order.",
    repair="They are in the model's order.",
)


def converter_for(partition: ExportedProgram, specs: list[CompileSpec], findings: Findings) -> Any:
    """The labels matter where hiding them gives another TFLite model."""
    permutes = [
        node
        for node in partition.graph.nodes
        if calls(node, "permute_copy")
        and any(each.meta[NXP_NODE_FORMAT].is_channels_first() for each in (node, node.args[0]))
    ]
    if not permutes:
        return EdgeProgramToIRConverter
    stock, kept = (
        _converted(partition, specs, each)
        for each in (EdgeProgramToIRConverter, FormatKeepingConverter)
    )
    fault = dataclasses.replace(FAULT, has_old_bytes=stock is not None)
    is_repaired = findings.to_repair(fault, permutes if stock != kept else ())
    return FormatKeepingConverter if is_repaired else EdgeProgramToIRConverter


def _converted(partition: ExportedProgram, specs: list[CompileSpec], converter: Any) -> object:
    try:
        return Conversion(copy.deepcopy(partition), specs, converter).payload
    # The conversion that counts will report it.
    except (Exception, SystemExit):
        return None
