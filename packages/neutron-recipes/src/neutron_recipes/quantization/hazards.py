"""Warns where ExecuTorch's quantization changes a model's meaning.

Correcting these would change the bytes, so they are reported instead.
"""

import logging

import torch
from torch import nn
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FixedQParamsObserver

logger = logging.getLogger(__name__)

# torchao's switch between train and eval mode writes these into the graph.
_QAT_BATCH_NORM_EPS = 1e-5
_QAT_DROPOUT_RATE = 0.5

_TOLERATED_STEPS = 2


def warn_of_lost_settings(captured: GraphModule, method: str, *, trains: bool) -> None:
    aten = torch.ops.aten
    for node in captured.graph.nodes:
        if node.target == aten.batch_norm.default and node.args[7] != _QAT_BATCH_NORM_EPS:
            logger.warning(
                "QAT replaces eps=%s of BatchNorm %s with %s, which changes the model. Use PTQ, "
                "or that eps.",
                *(node.args[7], _place(node, method), _QAT_BATCH_NORM_EPS),
            )
        is_dropout = node.target in (aten.dropout.default, aten.dropout_.default)
        if trains and is_dropout and node.args[1] != _QAT_DROPOUT_RATE:
            logger.warning(
                "QAT trains dropout %s with p=%s, not with its own p=%s.",
                *(_place(node, method), _QAT_DROPOUT_RATE, node.args[1]),
            )


def watch_fixed_ranges(prepared: GraphModule, method: str) -> None:
    """Report values that a range cuts off because no data can widen it, as for `mul`."""
    for node in prepared.graph.find_nodes(op="call_module"):
        module = prepared.get_submodule(node.target)
        observer = getattr(module, "activation_post_process", module)
        if isinstance(observer, FixedQParamsObserver):
            module.register_forward_pre_hook(
                _ClippingWatch(observer, next(iter(node.users)), method)
            )


class _ClippingWatch:
    def __init__(self, observer: FixedQParamsObserver, user: Node, method: str) -> None:
        self._step, zero_point = float(observer.scale), int(observer.zero_point)
        self._low = (observer.quant_min - zero_point) * self._step
        self._high = (observer.quant_max - zero_point) * self._step
        self._user = f"{user.target} {_place(user, method)}"
        self._has_warned = False

    def __call__(self, module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if self._has_warned:
            return
        low, high = map(float, inputs[0].detach().aminmax())
        if max(self._low - low, high - self._high) > _TOLERATED_STEPS * self._step:
            self._has_warned = True
            logger.warning(
                "An input of %s has values from %.3g to %.3g, but the quantizer fixes its range at "
                "%.3g to %.3g and clips the rest, so the program will be inaccurate. Scale the "
                "input into that range, or leave the operator float with get_quantizer_fn.",
                *(self._user, low, high, self._low, self._high),
            )


def _place(node: Node, method: str) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    return f"in {paths[-1]!r} of method {method!r}" if paths else f"in method {method!r}"
