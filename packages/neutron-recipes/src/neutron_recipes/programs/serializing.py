"""Serializes a lowered program, and leaves it as it is."""

import copy
import warnings

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, ExecutorchProgramManager
from executorch.exir.lowered_backend_module import LoweredBackendModule

from neutron_recipes.upstream.private_names import etrecord_of
from neutron_recipes.upstream.to_executorch import to_executorch


def executorch_backend_config() -> ExecutorchBackendConfig:
    """The config with which `lower_model(...).to_executorch()` gives `export_model`'s bytes."""
    return ExecutorchBackendConfig(extract_delegate_segments=False)


def serialized(
    manager: EdgeProgramManager, config: ExecutorchBackendConfig | None = None
) -> ExecutorchProgramManager:
    """`to_executorch` rewrites its input, so it gets a copy over the same tensors."""
    shared = [etrecord_of(manager)]
    for method in manager.methods:
        program = manager.exported_program(method)
        modules = program.graph_module.modules()
        shared += [each for each in modules if isinstance(each, LoweredBackendModule)]
        shared += [*program.state_dict.values(), *program.constants.values()]
    copied = copy.deepcopy(manager, {id(each): each for each in shared})
    with warnings.catch_warnings():
        # It comes even if the state is stored. A finding says which is the case.
        warnings.filterwarnings("ignore", "Mutation on a buffer in the model is detected")
        return to_executorch(copied, config or executorch_backend_config())
