"""Private names of ExecuTorch and torchao that have no public equivalent."""

from typing import Any

import executorch.export
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, _warnings
from executorch.exir.dialects._ops import ops
from executorch.export import stages
from torch.fx import GraphModule
from torchao.quantization.pt2e.export_utils import _EXPORTED_TRAINING_ATTR

ExperimentalWarning: type[Warning] = _warnings.ExperimentalWarning
edge_ops: Any = ops.edge


def recipes_are_stable() -> bool:
    """Whether the installed ExecuTorch marks its recipe API neither experimental nor deprecated."""
    names = ("ExportRecipe", "ExportSession", "export")
    # Both of ExecuTorch's decorators leave this attribute (PEP 702).
    return not any(hasattr(getattr(executorch.export, name), "__deprecated__") for name in names)


def edge_compile_config() -> EdgeCompileConfig:
    # Equal to XNNPACK's, as `combine` demands. With the check off, no exception list is needed.
    return EdgeCompileConfig(_check_ir_validity=False)


def skip_move_to_train(prepared: GraphModule) -> GraphModule:
    """Make the stage's switch to train mode a no-op: it takes time, and draws random numbers."""
    setattr(prepared, _EXPORTED_TRAINING_ATTR, True)
    return prepared


class QuantizeStage(stages.QuantizeStage):
    """The stock stage, but a lone quantizer is not composed, which would drop its callbacks."""

    def _get_quantizer_for_prepare_pt2e(self, quantizers: list[Any]) -> Any:
        if len(quantizers) == 1:
            return quantizers[0]
        return super()._get_quantizer_for_prepare_pt2e(quantizers)


def set_stage_result(stage: stages.Stage, artifact: stages.PipelineArtifact) -> None:
    stage._artifact = artifact


def etrecord_of(manager: EdgeProgramManager) -> Any:
    return manager._etrecord
