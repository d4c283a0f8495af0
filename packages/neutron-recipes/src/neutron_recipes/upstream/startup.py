"""The imports that must come before any other of ExecuTorch's Neutron backend."""

import importlib
import warnings

import torch  # noqa: F401 (outside the block below, so that it keeps its own warning filters)

with warnings.catch_warnings():
    # These are about ExecuTorch's and torchao's own code, and would stop a run under `-W error`.
    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.simplefilter("ignore", SyntaxWarning)
    for module in (
        "neutron_recipes.toolchain",  # Makes the backend importable without the SDK.
        "executorch.export",
        # In this order, they register the quantized operators' out variants for `to_executorch()`.
        "executorch.extension.pybindings.portable_lib",
        "executorch.kernels.quantized",
    ):
        importlib.import_module(module)
