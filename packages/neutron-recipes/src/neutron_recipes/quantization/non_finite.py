"""NaN and infinity, which no int8 range holds. They cannot be repaired, and are refused."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.errors import CalibrationError, ModelError
from neutron_recipes.graph.editing import stored_value
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.graph.running import run_watched
from neutron_recipes.graph.table import Trait, has

_OBSERVER_ERRORS = (AssertionError, RuntimeError, ValueError, OverflowError)


class RoundedToInfinityError(CalibrationError):
    """The float model is sound, and only QAT's rounding has led to NaN or infinity."""


def refuse_bad_weights(graph: GraphModule, method: str) -> None:
    for node in graph.graph.find_nodes(op="get_attr"):
        value = stored_value(node)
        if value is None or not node.users or value.isfinite().all():
            continue
        if value.isnan().any() or any(has(user, Trait.MULTIPLIES) for user in node.users):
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
        if any(each is not None and not (each < torch.inf).all() for each in extremes):
            raise ValueError("Calibration has left NaN or infinity in a range.")
    except _OBSERVER_ERRORS as error:
        if bad := _non_finite_results(reference, sample):
            # An infinity before a NaN may be a mask.
            node = next((each for each in bad if bad[each].isnan().any()), next(iter(bad)))
            raise CalibrationError(
                f"{layer_name(node)} gives NaN or infinity for calibration sample {index}. "
                "Keep its input in range, as with clamp, or leave that sample out."
            ) from error
        if bad := _non_finite_results(prepared, sample):
            node = next(iter(bad))
            raise RoundedToInfinityError(
                f"{layer_name(node)} gives NaN or infinity once QAT rounds its input to int8, as "
                "a small term then becomes 0. Use a PTQ recipe, or name the layers that compute "
                "its input in keep_float (--keep-float)."
            ) from error
        raise


def _non_finite_results(
    graph: GraphModule, sample: Sequence[torch.Tensor]
) -> dict[Node, torch.Tensor]:
    results = {}

    def keep(node: Node, value: torch.Tensor) -> None:
        if node.op == "call_function" and not value.isfinite().all():
            results[node] = value.clone()

    with contextlib.suppress(*_OBSERVER_ERRORS):
        run_watched(graph, sample, keep)
    return results
