"""The operators that Neutron runs whole, and that lowering must therefore not decompose."""

import torch

PRESERVED_OPS = (
    torch.ops.aten.hardswish.default,
    torch.ops.aten.pad.default,
    torch.ops.aten.prelu.default,
)
