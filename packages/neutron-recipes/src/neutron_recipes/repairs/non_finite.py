"""NaN and infinity, which no int8 range holds. They cannot be repaired, and are refused."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch.fx import GraphModule

from neutron_recipes.errors import CalibrationError, ModelError
from neutron_recipes.graph.editing import stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.graph.running import run_watched

# Anywhere else, infinity may be a mask.
_LAYERS = (
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("linear", "addmm", "mm", "bmm", "matmul", "mul", "prelu", "embedding", "gru", "lstm"),
    *("batch_norm", "layer_norm", "group_norm", "instance_norm"),
)


def refuse_bad_weights(graph: GraphModule, method: str) -> None:
    for node in graph.graph.find_nodes(op="get_attr"):
        value = stored_value(node)
        if value is None or not node.users or value.isfinite().all():
            continue
        if value.isnan().any() or any(calls(user, *_LAYERS) for user in node.users):
            raise ModelError(
                f"{node.target!r} of method {method!r} holds NaN or infinity, so "
                f"{layer_name(next(iter(node.users)))} cannot be quantized. Training has probably "
                "diverged: export an earlier checkpoint."
            )


@contextlib.contextmanager
def explain_failure(
    prepared: GraphModule, reference: GraphModule, sample: Sequence[torch.Tensor], index: int
) -> Iterator[None]:
    """An observer fails on such values, now or at conversion, with no word of their source."""
    try:
        yield
        extremes = (getattr(module, "max_val", None) for module in prepared.modules())
        if any(each is not None and each.isnan().any() for each in extremes):
            raise ValueError("Calibration has left NaN in a range.")
    except (RuntimeError, ValueError, OverflowError) as error:
        values = {}
        with contextlib.suppress(RuntimeError):
            run_watched(reference, sample, lambda node, value: values.update({node: value.clone()}))
        for is_bad in (torch.isnan, torch.isinf):
            for node, value in values.items():
                if node.op == "call_function" and is_bad(value).any():
                    raise CalibrationError(
                        f"{layer_name(node)} gives NaN or infinity for calibration sample {index}. "
                        "Keep its input in range, as with clamp, or leave that sample out."
                    ) from error
        raise
