"""ExecuTorch export recipes for NXP's Neutron NPU."""

# First, because ExecuTorch's Neutron backend does not import without the SDK.
import neutron_recipes.sdk  # noqa: F401

# isort: split
# In this order, they register the quantized operators' out variants for `to_executorch()`.
import executorch.extension.pybindings.portable_lib
import executorch.kernels.quantized  # noqa: F401

# isort: split
from executorch.export import recipe_registry

from neutron_recipes.api import export_model, lower_model
from neutron_recipes.calibration import (
    GetCalibrationInputsFn,
    get_calibration_inputs_fn_from_dataset_dir,
    get_random_calibration_inputs,
)
from neutron_recipes.compat import recipes_are_stable
from neutron_recipes.config import NeutronRecipeConfig
from neutron_recipes.errors import (
    CalibrationError,
    CombinationError,
    CompilerError,
    ConfigError,
    ConfigTypeError,
    HookError,
    HostProgramWarning,
    InputSpecError,
    ModelError,
    NeutronError,
    PathNotFoundError,
    SdkError,
)
from neutron_recipes.input_spec import (
    InputSpecLike,
    ModelInputSpec,
    get_example_input,
    to_model_input_spec,
)
from neutron_recipes.isolation import isolated_export
from neutron_recipes.provider import (
    NEUTRON_RECIPE_CONFIG_KEY,
    NXPRecipeProvider,
    executorch_backend_config,
)
from neutron_recipes.quantization.quantizer import get_default_quantizer
from neutron_recipes.recipe_type import NXPRecipeType
from neutron_recipes.sdk.host_backend import HostPayload
from neutron_recipes.sdk.kernel_selection import handle_kernel_selection

__all__ = [
    "NEUTRON_RECIPE_CONFIG_KEY",
    "CalibrationError",
    "CombinationError",
    "CompilerError",
    "ConfigError",
    "ConfigTypeError",
    "GetCalibrationInputsFn",
    "HookError",
    "HostPayload",
    "HostProgramWarning",
    "InputSpecError",
    "InputSpecLike",
    "ModelError",
    "ModelInputSpec",
    "NXPRecipeProvider",
    "NXPRecipeType",
    "NeutronError",
    "NeutronRecipeConfig",
    "PathNotFoundError",
    "SdkError",
    "executorch_backend_config",
    "export_model",
    "get_calibration_inputs_fn_from_dataset_dir",
    "get_default_quantizer",
    "get_example_input",
    "get_random_calibration_inputs",
    "handle_kernel_selection",
    "isolated_export",
    "lower_model",
    "recipes_are_stable",
    "to_model_input_spec",
]

recipe_registry.register_backend_recipe_provider(NXPRecipeProvider())
