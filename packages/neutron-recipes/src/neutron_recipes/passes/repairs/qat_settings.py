"""torchao's QAT patterns replace BatchNorm's eps and momentum, and dropout's p, with their own."""

import types

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import store, stored_value
from neutron_recipes.graph.operators import arguments, calls, set_argument
from neutron_recipes.upstream.pt2e import record_mode

FAULT = Fault(
    "qat_settings",
    harm="QAT replaces BatchNorm's eps with 1e-05 and its momentum with 0.1, and dropout's p with "
    "0.5, which changes the model.",
    repair="The model's own values are kept.",
)

_EPS, _MOMENTUM, _RATE = 1e-5, 0.1, 0.5


class QatSettings:
    """Read from a captured graph, and written into the prepared one whenever its mode changes."""

    def __init__(self, captured: GraphModule, findings: Findings, *, trains: bool) -> None:
        changed = [node for node in captured.graph.nodes if _would_change(node, trains)]
        self._is_kept = bool(findings.to_repair(FAULT, changed))
        # By their statistics, because preparation replaces the nodes.
        self._norms = {
            _variance(node).target: (arguments(node)["momentum"], arguments(node)["eps"])
            for node in filter(_is_norm, changed if self._is_kept else ())
        }

    def set_mode(self, prepared: GraphModule, training: bool = True) -> GraphModule:
        """Matches `move_exported_model_to_train` and `move_exported_model_to_eval`."""
        if not record_mode(prepared, training=training):
            return prepared
        for node in prepared.graph.nodes:
            if _is_norm(node):
                set_argument(node, "training", training)
                _write(node, *self._norms.get(_variance(node).target, (_MOMENTUM, _EPS)))
            elif calls(node, "dropout"):
                set_argument(node, "train", training)
                if not self._is_kept:
                    set_argument(node, "p", _RATE)
        prepared.recompile()
        return prepared

    def start_training(self, prepared: GraphModule) -> None:
        """Also let `train_fn` call `train` and `eval`, which an exported graph refuses."""
        vars(prepared).update(
            train=types.MethodType(lambda graph, mode=True: self.set_mode(graph, mode), prepared),
            eval=types.MethodType(lambda graph: self.set_mode(graph, False), prepared),
        )
        self.set_mode(prepared, True)

    def before_conversion(self, prepared: GraphModule) -> None:
        """Conversion folds with torchao's eps, so the difference goes into the variance."""
        unshifted = dict(self._norms)
        for node in filter(_is_norm, prepared.graph.nodes):
            variance = _variance(node)
            _, eps = unshifted.pop(variance.target, (None, _EPS))
            if eps != _EPS and (value := stored_value(variance)) is not None:
                store(variance, value + (eps - _EPS))
            _write(node, _MOMENTUM, _EPS)
        prepared.recompile()


def _would_change(node: Node, trains: bool) -> bool:
    given = arguments(node)
    if _is_norm(node):
        return bool(given["eps"] != _EPS or (trains and given["momentum"] != _MOMENTUM))
    return trains and calls(node, "dropout") and given["p"] != _RATE


def _is_norm(node: Node) -> bool:
    """Without running statistics, BatchNorm is the same in both modes."""
    return node.target == torch.ops.aten.batch_norm.default and node.args[4] is not None


def _variance(norm: Node) -> Node:
    variance: Node = arguments(norm)["running_var"]
    return variance


def _write(norm: Node, momentum: float, eps: float) -> None:
    set_argument(norm, "momentum", momentum)
    set_argument(norm, "eps", eps)
    # The simulated fold scales the weights by `sqrt(variance + eps)`.
    for user in list(_variance(norm).users):
        if calls(user, "add") and isinstance(user.args[1], float):
            user.update_arg(1, eps)
