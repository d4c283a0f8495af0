"""The old functions. The quantized two only map their arguments to a recipe type and a config."""

from collections.abc import Callable

import torch
from executorch.backends.nxp.backend.custom_delegation_options import CustomDelegationOptions
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.exir import EdgeProgramManager, ExecutorchProgramManager, to_edge
from torchao.quantization.pt2e.quantizer import Quantizer

from neutron_legacy.deprecation import deprecated_once_recipes_are_stable
from neutron_legacy.moved_arguments import explaining_moved_arguments
from neutron_recipes import (
    GetCalibrationInputsFn,
    InputSpecLike,
    NeutronRecipeConfig,
    NXPRecipeType,
    export_model,
    get_example_input,
    get_random_calibration_inputs,
    isolated_export,
    lower_model,
)

neutron_target_spec = NeutronTargetSpec("imxrt700")

_DEFAULT_DELEGATION_OPTIONS = CustomDelegationOptions()


@deprecated_once_recipes_are_stable(replacement="lower_model")
@explaining_moved_arguments
def to_quantized_edge_program(
    model: torch.nn.Module,
    input_spec: InputSpecLike,
    operators_not_to_delegate: list[str] | None = None,
    get_calibration_inputs_fn: GetCalibrationInputsFn = get_random_calibration_inputs,
    target: str = "imxrt700",
    intermediates_dir: str | None = None,
    use_qat: bool = False,
    train_fn: Callable[[torch.fx.GraphModule], None] | None = None,
    remove_quant_io_ops: bool = False,
    custom_delegation_options: CustomDelegationOptions = _DEFAULT_DELEGATION_OPTIONS,
    get_quantizer_fn: Callable[[], Quantizer] | None = None,
    use_neutron_for_format_conversion: bool = True,
    use_quant_state_dict: bool = True,
    fetch_constants_to_sram: bool = False,
    dump_kernel_selection_code: bool = False,
    use_profiling: bool = False,
    delegate_to_npu: bool = True,
) -> EdgeProgramManager:
    """Quantize and lower `model`. `NeutronRecipeConfig` describes the options."""
    config = NeutronRecipeConfig(
        input_spec,
        target=target,
        operators_not_to_delegate=operators_not_to_delegate,
        intermediates_dir=intermediates_dir,
        get_quantizer_fn=get_quantizer_fn,
        custom_delegation_options=custom_delegation_options,
        remove_quant_io_ops=remove_quant_io_ops,
        use_quant_state_dict=use_quant_state_dict,
        use_neutron_for_format_conversion=use_neutron_for_format_conversion,
        fetch_constants_to_sram=fetch_constants_to_sram,
        dump_kernel_selection_code=dump_kernel_selection_code,
        use_profiling=use_profiling,
        train_fn=train_fn,
        get_calibration_inputs_fn=get_calibration_inputs_fn,
        random_calibration=True,
    )
    recipe_type = NXPRecipeType.from_flags(use_qat=use_qat, delegate_to_npu=delegate_to_npu)
    return lower_model(model, recipe_type, config)


@deprecated_once_recipes_are_stable(replacement="export_model")
@explaining_moved_arguments
def to_quantized_executorch_program(
    model: torch.nn.Module,
    input_spec: InputSpecLike,
    intermediates_dir: str | None = None,
    use_qat: bool = False,
    train_fn: Callable[[torch.fx.GraphModule], None] | None = None,
    use_neutron_for_format_conversion: bool = True,
    dataset_dir: str | None = None,
    delegate_to_npu: bool = True,
    use_profiling: bool = False,
    operators_not_to_delegate: list[str] | None = None,
    remove_quant_io_ops: bool = False,
) -> ExecutorchProgramManager:
    """Export `model` to a program. `dataset_dir` is `NeutronRecipeConfig.calibration_data`."""
    config = NeutronRecipeConfig(
        input_spec,
        operators_not_to_delegate=operators_not_to_delegate,
        intermediates_dir=intermediates_dir,
        remove_quant_io_ops=remove_quant_io_ops,
        use_neutron_for_format_conversion=use_neutron_for_format_conversion,
        use_profiling=use_profiling,
        train_fn=train_fn,
        calibration_data=dataset_dir,
        random_calibration=True,
    )
    recipe_type = NXPRecipeType.from_flags(use_qat=use_qat, delegate_to_npu=delegate_to_npu)
    return export_model(model, recipe_type, config).get_executorch_program_manager()


def to_edge_program(model: torch.nn.Module, input_spec: InputSpecLike) -> EdgeProgramManager:
    """Return the float model in the edge dialect, neither quantized nor delegated."""
    example_input = get_example_input(input_spec)
    with isolated_export():
        model.eval()
        return to_edge(torch.export.export(model, example_input))
