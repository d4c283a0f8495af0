"""The public names of ExecuTorch's `executorch_pipeline`, on top of `neutron_recipes`."""

# First, because it makes ExecuTorch's Neutron backend importable without the SDK.
from neutron_recipes import (
    GetCalibrationInputsFn,
    ModelInputSpec,
    get_calibration_inputs_fn_from_dataset_dir,
    get_default_quantizer,
    get_example_input,
    get_random_calibration_inputs,
    handle_kernel_selection,
    to_model_input_spec,
)

# isort: split
from neutron_legacy.pipeline import (
    neutron_target_spec,
    to_edge_program,
    to_quantized_edge_program,
    to_quantized_executorch_program,
)

# ExecuTorch 1.5's spellings.
_get_default_quantizer = get_default_quantizer
_get_example_input = get_example_input

__all__ = [
    "GetCalibrationInputsFn",
    "ModelInputSpec",
    "get_calibration_inputs_fn_from_dataset_dir",
    "get_default_quantizer",
    "get_example_input",
    "get_random_calibration_inputs",
    "handle_kernel_selection",
    "neutron_target_spec",
    "to_edge_program",
    "to_model_input_spec",
    "to_quantized_edge_program",
    "to_quantized_executorch_program",
]
