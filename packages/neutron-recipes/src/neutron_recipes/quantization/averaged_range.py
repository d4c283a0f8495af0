"""QAT's ranges follow the data slowly, so without training they are almost the first sample's.

Where that clips much, the guard calibrates as PTQ does.
"""

import collections
import contextlib
import functools
import math
from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FakeQuantizeBase

from neutron_recipes.findings import Findings
from neutron_recipes.graph.metrics import ErrorMeter
from neutron_recipes.graph.provenance import layer_name

KIND = "averaged_range"

_LEAST_SQNR_DB = 25


@contextlib.contextmanager
def watch(prepared: GraphModule, findings: Findings) -> Iterator[None]:
    """Measure what the fake quantizers clip while the block calibrates."""
    meters: dict[Node, ErrorMeter] = collections.defaultdict(ErrorMeter)
    sources = {
        module: node.all_input_nodes[0]
        for node in reversed(prepared.graph.find_nodes(op="call_module"))
        if isinstance(module := prepared.get_submodule(node.target), FakeQuantizeBase)
        and hasattr(module.activation_post_process, "averaging_constant")
        and module.qscheme == torch.per_tensor_affine
    }

    def measure(
        source: Node, module: FakeQuantizeBase, inputs: tuple[torch.Tensor], _: object
    ) -> None:
        observer, values = module.activation_post_process, inputs[0]
        low, high = observer.min_val.clamp(max=0), observer.max_val.clamp(min=0)
        meters[source].add(values.flatten(), values.clamp(low, high).flatten())

    with contextlib.ExitStack() as hooks:
        for module, source in sources.items():
            hooks.enter_context(module.register_forward_hook(functools.partial(measure, source)))
        yield
    noise = {source: 10 ** (-meter.sqnr_db / 10) for source, meter in meters.items()}
    if noise and (sqnr := -10 * math.log10(sum(noise.values()))) < _LEAST_SQNR_DB:
        worst = max(noise, key=noise.__getitem__)
        findings.warn(
            KIND,
            "QAT without a train_fn takes its ranges almost wholly from the first sample. Clipping "
            f"the others leaves about {sqnr:.0f} dB, and is worst at {layer_name(worst)}. Use a "
            "PTQ recipe, or train.",
            worst,
        )
