"""Replays the random draws of the tracing that we skip in QAT.

torchao and ExecuTorch draw the example inputs of their patterns from the caller's random stream.
Training and random calibration go on from there, so equal bytes need the same draws.
"""

from collections.abc import Iterable, Sequence

import torch
from torch.fx import GraphModule

_ATEN = torch.ops.aten


def convolution_examples(channel_vectors: int) -> dict[int, tuple[torch.Tensor, ...]]:
    """For 1-D and 2-D convolutions: an input, a weight, and the vectors of bias and BatchNorm."""
    return {
        rank: _draw([(1, 1, *[3] * rank), (1, 1, *[1] * rank), *[(1,)] * channel_vectors])
        for rank in (1, 2)
    }


def as_a_change_of_mode_does() -> None:
    """`move_exported_model_to_train` and `move_exported_model_to_eval`."""
    _draw([(1,), (1,), (1, 1, 3, 3), *[(1,)] * 4])


def as_linear_folding_does() -> None:
    """`RemoveSimulatedLinearBatchNormFusionQATPass`."""
    _draw([(1,)] * 4)


def as_qat_does_before_calibrating(annotated: GraphModule) -> None:
    """All draws between annotating a graph and calibrating it, if it is not trained."""
    convolution_examples(channel_vectors=5)
    for norm in annotated.graph.find_nodes(op="call_function", target=_ATEN.batch_norm.default):
        layer = norm.args[0]
        is_linear = layer.target == _ATEN.linear.default
        if is_linear and len(layer.users) == 1 and layer.meta["val"].dim() == 2:
            weight = layer.args[1].meta["val"].shape
            _draw([weight[:1], weight[:1], weight, weight[:1]])
    as_a_change_of_mode_does()
    as_linear_folding_does()


def _draw(shapes: Iterable[Sequence[int]]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.randn(shape) for shape in shapes)
