"""The names and signatures that code is moved from, and where they go."""

PIPELINE = "executorch.backends.nxp.tests.executorch_pipeline"
PIPELINE_BASENAME = PIPELINE.rpartition(".")[2]
LEGACY = "neutron_legacy"
RECIPES = "neutron_recipes"
THEIR_RECIPES = "executorch.backends.nxp.recipes"
"""ExecuTorch 1.6's own Neutron recipes."""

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
RANDOM_INPUTS = "get_random_calibration_inputs"
LEGACY_HELPERS = ("handle_kernel_selection", "neutron_target_spec", "to_edge_program")
LEGACY_NAMES = frozenset({*SUCCESSORS, *RECIPE_HELPERS, *LEGACY_HELPERS})

# Each of these refuses the others' namesakes, so they move together or not at all.
RECIPE_NAMES = frozenset(
    {"NEUTRON_RECIPE_CONFIG_KEY", "NXPRecipeProvider", "NXPRecipeType", "NeutronRecipeConfig"}
)
THEIR_MODULES = {
    THEIR_RECIPES: RECIPE_NAMES - {"NEUTRON_RECIPE_CONFIG_KEY"},
    f"{THEIR_RECIPES}.nxp_recipe_provider": RECIPE_NAMES
    | {"ModelInputSpec", "get_default_quantizer", "to_model_input_spec"},
    f"{THEIR_RECIPES}.nxp_recipe_types": frozenset({"NXPRecipeType"}),
}
OLD_MODULES = {PIPELINE: LEGACY_NAMES, LEGACY: LEGACY_NAMES, **THEIR_MODULES}
"""Each module that code moves from, with the names of it that we have too."""

NEW_NAMES = frozenset({*SUCCESSORS.values(), *RECIPE_HELPERS.values(), *RECIPE_NAMES})
"""Those that a migration may import where they were not before."""

# The fields of their config that few other objects have. It also has `target`.
CONFIG_FIELDS = (
    "custom_delegation_options",
    "dump_kernel_selection_code",
    "fetch_constants_to_sram",
    "get_quantizer_fn",
    "input_spec",
    "intermediates_dir",
    "operators_not_to_delegate",
    "remove_quant_io_ops",
    "train_fn",
    "use_neutron_for_format_conversion",
    "use_profiling",
    "use_quant_state_dict",
)
QUANTIZATION_STEP = "calibrate_and_quantize"
"""The old functions call it, and a recipe does not."""

# ExecuTorch's functions test with isinstance, so they refuse our ModelInputSpec.
SPEC_PRODUCERS = ("ModelInputSpec", "to_model_input_spec")
SPEC_CONSUMERS = (*SUCCESSORS, "to_edge_program", "to_model_input_spec")
SPEC_CONSUMING_MODULES = (
    "executorch.backends.nxp.tests.dataset_creator.",
    "executorch.backends.nxp.tests.nsys_testing.",
)

FLAVOR = "neutron_converter_flavor"
NEW_FLOW = "use_new_flow_neutron_c"
ELLIPSIS = "..."
"""In a document, it stands for the remaining arguments."""
RENAMED_PARAMETERS = {"input_shape": "input_spec"}


Signatures = dict[str, tuple[str, ...]]
"""Each function's parameters, in order."""

CURRENT: Signatures = {
    EDGE: (
        "model", "input_spec", "operators_not_to_delegate", "get_calibration_inputs_fn", "target",
        "intermediates_dir", "use_qat", "train_fn", "remove_quant_io_ops",
        "custom_delegation_options", "get_quantizer_fn", "use_neutron_for_format_conversion",
        "use_quant_state_dict", "fetch_constants_to_sram", "dump_kernel_selection_code",
        "use_profiling", "delegate_to_npu",
    ),
    EXECUTORCH: (
        "model", "input_spec", "intermediates_dir", "use_qat", "train_fn",
        "use_neutron_for_format_conversion", "dataset_dir", "delegate_to_npu", "use_profiling",
        "operators_not_to_delegate", "remove_quant_io_ops",
    ),
}  # fmt: skip
OLDER_RELEASES: dict[str, Signatures] = {
    "0.7": {
        EDGE: ("model", "input_spec", "operators_not_to_delegate", "target", FLAVOR),
        EXECUTORCH: ("model", "input_spec"),
    },
    "1.0": {
        EDGE: (
            "model", "input_spec", "operators_not_to_delegate", "get_calibration_inputs_fn",
            "target", FLAVOR, "remove_quant_io_ops", "custom_delegation_options",
        ),
        EXECUTORCH: ("model", "input_spec"),
    },
    "1.1": {
        EDGE: (
            "model", "input_spec", "operators_not_to_delegate", "get_calibration_inputs_fn",
            "target", FLAVOR, "use_qat", "remove_quant_io_ops", "custom_delegation_options",
            "get_quantizer_fn", "use_neutron_for_format_conversion",
        ),
        EXECUTORCH: ("model", "input_spec", "use_qat", "use_neutron_for_format_conversion"),
    },
    "1.2": {
        EDGE: (
            "model", "input_spec", "operators_not_to_delegate", "get_calibration_inputs_fn",
            "target", "use_qat", "remove_quant_io_ops", "custom_delegation_options",
            "get_quantizer_fn", "use_neutron_for_format_conversion", "use_quant_state_dict",
            "fetch_constants_to_sram", "dump_kernel_selection_code",
        ),
        EXECUTORCH: ("model", "input_spec", "use_qat", "use_neutron_for_format_conversion"),
    },
    "1.3": {
        EDGE: (
            "model", "input_spec", "operators_not_to_delegate", "get_calibration_inputs_fn",
            "target", "use_qat", "train_fn", "remove_quant_io_ops", "custom_delegation_options",
            "get_quantizer_fn", "use_neutron_for_format_conversion", "use_quant_state_dict",
            "fetch_constants_to_sram", "dump_kernel_selection_code", NEW_FLOW, "delegate_to_npu",
        ),
        EXECUTORCH: (
            "model", "input_spec", "use_qat", "train_fn", "use_neutron_for_format_conversion",
            "dataset_dir", "delegate_to_npu", NEW_FLOW,
        ),
    },
}  # fmt: skip
RELEASES = (*OLDER_RELEASES, "1.4", "1.5", "1.6")

BOOLEAN_PARAMETERS = frozenset(
    {
        "delegate_to_npu",
        "dump_kernel_selection_code",
        "fetch_constants_to_sram",
        "remove_quant_io_ops",
        "use_neutron_for_format_conversion",
        "use_profiling",
        "use_qat",
        "use_quant_state_dict",
        NEW_FLOW,
    }
)
TEXT_PARAMETERS = frozenset({"dataset_dir", "intermediates_dir", "target", FLAVOR})
FUNCTION_PARAMETERS = frozenset({"get_calibration_inputs_fn", "get_quantizer_fn", "train_fn"})


def new_home(symbol: str, to: str) -> tuple[str, str]:
    """The module that a name moves to, and what it is called there."""
    if symbol in RECIPE_NAMES:
        return RECIPES, symbol
    if to == "recipes" and symbol in RECIPE_HELPERS:
        return RECIPES, RECIPE_HELPERS[symbol]
    return LEGACY, symbol
