"""ExecuTorch's Cortex-M backend, which imports only with the `cortex-m` extra."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.fx import Node

from neutron_recipes.extras import import_extra
from neutron_recipes.upstream.isolation import isolated_export
from neutron_recipes.upstream.private_names import edge_ops

_BACKEND = "executorch.backends.cortex_m"


class CortexM(NamedTuple):
    """What we use of it.

    Attributes:
        ops: The `cortex_m` edge operators.
        fixed_point: Turns a factor into a Q31 multiplier and a shift.
        scratch_sizes: The bytes that CMSIS-NN wants for a call on the Cortex-M33.
    """

    ops: Any
    fixed_point: Callable[[float], tuple[int, int]]
    scratch_sizes: Callable[[Node], list[int]]


@functools.cache
def load() -> CortexM:
    import_extra(
        "tosa_serializer",
        package="tosa-tools==2026.5.0",
        extra="cortex-m",
        purpose="ExecuTorch's Cortex-M backend",
    )
    # The passes come first: in 1.5, importing the operators first is circular.
    names = ("passes.aten_to_cortex_m_pass", "passes.scratch_buffer_sizes", "target_config")
    with isolated_export():
        lowering, buffers, targets = (
            importlib.import_module(f"{_BACKEND}.{name}") for name in names
        )
    m33 = targets.CortexMTargetConfig(cpu=targets.CortexM.M33).backend
    return CortexM(
        edge_ops.cortex_m,
        lowering.quantize_multiplier_aot,
        functools.partial(buffers.required_cmsis_nn_buffer_sizes, backend=m33),
    )
