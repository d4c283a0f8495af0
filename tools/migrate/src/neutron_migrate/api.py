"""The names and signatures that code is moved from, and where they go."""

PIPELINE = "executorch.backends.nxp.tests.executorch_pipeline"
PIPELINE_BASENAME = PIPELINE.rpartition(".")[2]
LEGACY = "neutron_legacy"
RECIPES = "neutron_recipes"
OLD_MODULES = (PIPELINE, LEGACY)

EDGE = "to_quantized_edge_program"
EXECUTORCH = "to_quantized_executorch_program"
SUCCESSORS = {EDGE: "lower_model", EXECUTORCH: "export_model"}

# Old name -> its name in neutron_recipes.
RECIPE_HELPERS = {
    "GetCalibrationInputsFn": "GetCalibrationInputsFn",
    "ModelInputSpec": "ModelInputSpec",
    "_get_default_quantizer": "get_default_quantizer",
    "_get_example_input": "get_example_input",
    "get_calibration_inputs_fn_from_dataset_dir": "get_calibration_inputs_fn_from_dataset_dir",
    "get_default_quantizer": "get_default_quantizer",
    "get_example_input": "get_example_input",
    "get_random_calibration_inputs": "get_random_calibration_inputs",
    "to_model_input_spec": "to_model_input_spec",
}
LEGACY_HELPERS = ("handle_kernel_selection", "neutron_target_spec", "to_edge_program")
LEGACY_NAMES = frozenset({*SUCCESSORS, *RECIPE_HELPERS, *LEGACY_HELPERS})

# ExecuTorch's functions test with isinstance, so they refuse our ModelInputSpec.
SPEC_PRODUCERS = ("ModelInputSpec", "to_model_input_spec")
SPEC_CONSUMERS = (*SUCCESSORS, "to_edge_program", "to_model_input_spec")
SPEC_CONSUMING_MODULES = (
    "executorch.backends.nxp.tests.dataset_creator.",
    "executorch.backends.nxp.tests.nsys_testing.",
)

FLAVOR = "neutron_converter_flavor"
NEW_FLOW = "use_new_flow_neutron_c"
RENAMED_PARAMETERS = {"input_shape": "input_spec"}

_ABBREVIATIONS = {
    "calib": "get_calibration_inputs_fn",
    "custom": "custom_delegation_options",
    "dir": "intermediates_dir",
    "dump": "dump_kernel_selection_code",
    "flavor": FLAVOR,
    "fmt": "use_neutron_for_format_conversion",
    "new_flow": NEW_FLOW,
    "npu": "delegate_to_npu",
    "ops": "operators_not_to_delegate",
    "profile": "use_profiling",
    "qat": "use_qat",
    "quantizer": "get_quantizer_fn",
    "rm_io": "remove_quant_io_ops",
    "sram": "fetch_constants_to_sram",
    "state": "use_quant_state_dict",
    "train": "train_fn",
}


def _signatures(edge: str, executorch: str) -> dict[str, tuple[str, ...]]:
    return {
        function: ("model", "input_spec", *(_ABBREVIATIONS.get(p, p) for p in rest.split()))
        for function, rest in ((EDGE, edge), (EXECUTORCH, executorch))
    }


CURRENT = _signatures(
    "ops calib target dir qat train rm_io custom quantizer fmt state sram dump profile npu",
    "dir qat train fmt dataset_dir npu profile ops rm_io",
)
OLDER_RELEASES = {
    "0.7": _signatures("ops target flavor", ""),
    "1.0": _signatures("ops calib target flavor rm_io custom", ""),
    "1.1": _signatures("ops calib target flavor qat rm_io custom quantizer fmt", "qat fmt"),
    "1.2": _signatures(
        "ops calib target qat rm_io custom quantizer fmt state sram dump", "qat fmt"
    ),
    "1.3": _signatures(
        "ops calib target qat train rm_io custom quantizer fmt state sram dump new_flow npu",
        "qat train fmt dataset_dir npu new_flow",
    ),
}
RELEASES = (*OLDER_RELEASES, "1.4", "1.5", "1.6")

BOOLEAN_PARAMETERS = frozenset(
    _ABBREVIATIONS[short]
    for short in ("dump", "fmt", "new_flow", "npu", "profile", "qat", "rm_io", "sram", "state")
)
TEXT_PARAMETERS = frozenset({"dataset_dir", "intermediates_dir", "target", FLAVOR})
FUNCTION_PARAMETERS = frozenset({"get_calibration_inputs_fn", "get_quantizer_fn", "train_fn"})
