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
        if any(map(_is_spoiled, prepared.modules())):
            raise ValueError("Calibration has left NaN or infinity in a range.")
    except _OBSERVER_ERRORS as error:
        if bad := _non_finite_results(reference, sample):
            # An infinity before a NaN may be a mask.
            node = next((each for each in bad if bad[each].isnan().any()), next(iter(bad)))
            raise CalibrationError(
                f"{layer_name(node)} gives NaN or infinity for calibration sample {index}. "
                "Keep its input in range, as with clamp, or leave that sample out."
            ) from error
        # A second run may round in another way, as the first has moved the ranges.
        if suspects := [*_non_finite_results(prepared, sample), *_spoiling(prepared)]:
            node = suspects[0]
            raise RoundedToInfinityError(
                f"{layer_name(node)} gives NaN or infinity once QAT rounds its input to int8, as "
                "a small term then becomes 0. Use a PTQ recipe, or name the layers that compute "
                "its input in keep_float (--keep-float)."
            ) from error
        raise


def _is_spoiled(observer: torch.nn.Module) -> bool:
    greatest = getattr(observer, "max_val", None)
    return greatest is not None and not (greatest < torch.inf).all()


def _spoiling(prepared: GraphModule) -> Iterator[Node]:
    """The nodes whose results have spoiled a range."""
    for node in prepared.graph.nodes:
        is_observer = node.op == "call_module"
        if is_observer and any(map(_is_spoiled, prepared.get_submodule(node.target).modules())):
            yield node.all_input_nodes[0]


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
