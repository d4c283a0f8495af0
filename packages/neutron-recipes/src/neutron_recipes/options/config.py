"""The options of a Neutron recipe."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeVar, cast, get_args

import numpy as np
from executorch.backends.nxp.backend.custom_delegation_options import CustomDelegationOptions
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import Quantizer

from neutron_recipes.data import CalibrationData, GetCalibrationInputsFn, check_data_type
from neutron_recipes.errors import ConfigError, ConfigTypeError
from neutron_recipes.inputs.spec import InputSpecLike, InputSpecs, to_model_input_spec
from neutron_recipes.options.exclusions import Exclusion, parse_exclusions
from neutron_recipes.options.hooks import EdgeTransform, GraphPass
from neutron_recipes.toolchain.discovery import Compiler

T = TypeVar("T")
TrainFn = Callable[[GraphModule], object]
Observer = Literal["histogram", "minmax", "percentile", "mse"]
CpuKernels = Literal["portable", "cortex-m"]

_FLAGS = (
    "remove_quant_io_ops",
    "use_quant_state_dict",
    "use_neutron_for_format_conversion",
    "fetch_constants_to_sram",
    "dump_kernel_selection_code",
    "use_profiling",
    "keep_old_bytes",
    "equalize",
    "correct_bias",
    "npu_rewrites",
    "accuracy_guard",
    "random_calibration",
)
_HOOK_LISTS = (
    "post_prepare_passes",
    "post_train_passes",
    "post_calibration_passes",
    "post_partitioning_transforms",
)


def _default_compiler() -> Compiler:
    return cast(Compiler, os.environ.get("NEUTRON_COMPILER", "").strip().lower() or "auto")


def _default_keep_old_bytes() -> bool:
    text = os.environ.get("NEUTRON_KEEP_OLD_BYTES", "").strip()
    if text not in ("", "0", "1"):
        raise ConfigError(f"NEUTRON_KEEP_OLD_BYTES must be 0 or 1; got {text!r}.")
    return text == "1"


@dataclass(frozen=True)
class NeutronRecipeConfig:
    """The options of a Neutron recipe, validated on construction.

    The positional fields are those of ExecuTorch 1.6's class. For a multi-method model,
    `input_spec`, `train_fn`, `keep_float` and the two calibration fields may be dicts by method.

    Attributes:
        input_spec: A shape or a `ModelInputSpec`, or a list with one for each input.
        target: The chip to compile for.
        operators_not_to_delegate: Names or operator objects to keep on the CPU.
        intermediates_dir: A folder for each partition's TFLite files; created if missing.
        get_quantizer_fn: Returns a new quantizer to use in place of `NeutronQuantizer`.
        custom_delegation_options: Passed to `NeutronPartitioner`.
        remove_quant_io_ops: Make inputs and outputs int8, with methods that give their scales.
        use_quant_state_dict: Let the partitioner see the weights, to find no-ops such as `x + 0`.
        use_neutron_for_format_conversion: Transpose between NCHW and NHWC on the NPU.
        fetch_constants_to_sram: Have the NPU prefetch weights from flash.
        dump_kernel_selection_code: Write `_kernel_selection.c` to the working directory.
        use_profiling: Compile with profiling, and keep an ETRecord.
        train_fn: Trains the prepared model in QAT. Without it, QAT calibrates.
        calibration_data: A file, a folder, or an iterable of samples.
        get_calibration_inputs_fn: Takes the input specs and returns the samples.
        post_prepare_passes: Run once observers are in the graph.
        post_train_passes: Run after `train_fn`.
        post_calibration_passes: Run after calibration.
        pre_partitioning_callback: Called once with the partitioners and the programs by method.
        post_partitioning_transforms: Each takes and returns the lowered `EdgeProgramManager`.
        compiler: "sdk" for a board program, "host" for a host program, or "auto" for the first
            if the SDK is installed. The default comes from `NEUTRON_COMPILER`.
        keep_old_bytes: Give the old pipeline's bytes even where they are wrong, with a warning.
            The default comes from `NEUTRON_KEEP_OLD_BYTES`.
        observer: How the range of an activation is chosen from the calibration data.
        equalize: Even out the channels between one layer and the next.
        correct_bias: Take the mean error of rounding each layer's weights out of its bias.
        keep_float: Module paths, or glob patterns of them, that stay float on the CPU.
        npu_rewrites: Turn operators into equal ones that Neutron takes.
        cpu_kernels: "portable", or "cortex-m" for int8 CMSIS-NN kernels on the CPU.
        accuracy_guard: Mend a program that is measured to be wrong, or else refuse it.
        random_calibration: Calibrate on noise if there is no data, to try an export.
        own_kernels: The kernels that the firmware adds to ExecuTorch's, such as "aten::sort".
    """

    input_spec: InputSpecLike | Mapping[str, InputSpecLike]
    target: str = "imxrt700"
    operators_not_to_delegate: str | Iterable[Any] | None = None
    intermediates_dir: str | os.PathLike[str] | None = None
    get_quantizer_fn: Callable[[], Quantizer] | None = None
    custom_delegation_options: CustomDelegationOptions | None = None
    remove_quant_io_ops: bool = False
    use_quant_state_dict: bool = True
    use_neutron_for_format_conversion: bool = True
    fetch_constants_to_sram: bool = False
    dump_kernel_selection_code: bool = False
    use_profiling: bool = False
    train_fn: TrainFn | Mapping[str, TrainFn | None] | None = None
    _: KW_ONLY
    calibration_data: CalibrationData | Mapping[str, CalibrationData] | None = None
    get_calibration_inputs_fn: (
        GetCalibrationInputsFn | Mapping[str, GetCalibrationInputsFn] | None
    ) = None
    post_prepare_passes: Sequence[GraphPass] = ()
    post_train_passes: Sequence[GraphPass] = ()
    post_calibration_passes: Sequence[GraphPass] = ()
    pre_partitioning_callback: Callable[[list[Any], dict[str, Any]], object] | None = None
    post_partitioning_transforms: Sequence[EdgeTransform] = ()
    compiler: Compiler = field(default_factory=_default_compiler)
    keep_old_bytes: bool = field(default_factory=_default_keep_old_bytes)
    observer: Observer = "histogram"
    equalize: bool = False
    correct_bias: bool = False
    keep_float: Iterable[str] | Mapping[str, Iterable[str]] = ()
    npu_rewrites: bool = False
    cpu_kernels: CpuKernels = "portable"
    accuracy_guard: bool = True
    random_calibration: bool = False
    own_kernels: Iterable[str] = ()

    def __post_init__(self) -> None:
        # An iterator is read once here, so that the config serves any number of exports.
        for name in ("input_spec", "operators_not_to_delegate"):
            self._store(name, _repeatable(getattr(self, name)))
        _ = self.input_specs, self.exclusions
        for name in _FLAGS:
            self._store(name, _as_flag(name, getattr(self, name)))
        for name in _HOOK_LISTS:
            self._store(name, _as_hook_list(name, getattr(self, name)))
        self._check_functions()
        self._check_calibration()
        self._check_toolchain()
        self._store("keep_float", _map_methods(self.keep_float, _as_layer_names))
        kernels = _as_names(self.own_kernels, "own_kernels takes names, such as 'aten::sort'")
        self._store("own_kernels", kernels)
        self._check_remedies()
        self._check_placement()

    @functools.cached_property
    def input_specs(self) -> InputSpecs | dict[str, InputSpecs]:
        """`input_spec` as `ModelInputSpec`s. The field itself stays as it was given."""
        return _map_methods(self.input_spec, to_model_input_spec)

    @functools.cached_property
    def exclusions(self) -> tuple[Exclusion, ...]:
        """The entries of `operators_not_to_delegate`, parsed."""
        return parse_exclusions(self.operators_not_to_delegate)

    @property
    def remedies(self) -> dict[str, Any]:
        """The options for accuracy that are not at their defaults."""
        names = ("observer", "equalize", "correct_bias", "keep_float")
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value and value != "histogram"}

    def excludes(self, *operators: str) -> bool:
        """Whether `operators_not_to_delegate` names one of these, such as `aten.mul.Tensor`."""
        return any(each.names(name) for each in self.exclusions for name in operators)

    def input_spec_for(self, method: str = "forward") -> InputSpecs:
        """The specs of one method's inputs."""
        return cast(InputSpecs, _for_method("input_spec", self.input_specs, method))

    def value_for(self, name: str, method: str) -> Any:
        """One method's value of a field that may be given by method."""
        return _for_method(name, getattr(self, name), method)

    def __getstate__(self) -> dict[str, Any]:
        # Operators cannot be pickled, and their names mean the same.
        names = [each.text for each in self.exclusions]
        given = self.operators_not_to_delegate
        is_text = (
            given is None
            or isinstance(given, str)
            or (isinstance(given, Sequence) and list(given) == names)
        )
        return vars(self) | ({} if is_text else {"operators_not_to_delegate": names})

    def _store(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_functions(self) -> None:
        for name in ("get_quantizer_fn", "pre_partitioning_callback"):
            _check_function(name, getattr(self, name))
        for name in ("train_fn", "get_calibration_inputs_fn"):
            value = getattr(self, name)
            for function in value.values() if _is_by_method(value) else [value]:
                _check_function(name, function)

    def _check_calibration(self) -> None:
        if self.calibration_data is None:
            return
        if self.get_calibration_inputs_fn is not None:
            raise ConfigError("Give calibration_data or get_calibration_inputs_fn, not both.")
        _map_methods(self.calibration_data, check_data_type)

    def _check_remedies(self) -> None:
        if self.observer not in get_args(Observer):
            choices = ", ".join(map(repr, get_args(Observer)))
            raise ConfigError(f"observer must be one of {choices}; got {self.observer!r}.")
        if self.keep_old_bytes and self.remedies:
            names = " and ".join(self.remedies)
            raise ConfigError(f"{names} would change the bytes that keep_old_bytes keeps.")
        if self.get_quantizer_fn is not None and "observer" in self.remedies:
            raise ConfigError("Give observer or get_quantizer_fn, whose observers are kept.")

    def _check_toolchain(self) -> None:
        if self.compiler not in get_args(Compiler):
            raise ConfigError(
                "compiler, or else NEUTRON_COMPILER, must be 'auto', 'sdk' or 'host'; "
                f"got {self.compiler!r}."
            )
        _check_type("target", self.target, str)
        try:
            NeutronTargetSpec(self.target)
        except ValueError as error:
            raise ConfigError(f"target: {error}") from error
        if self.custom_delegation_options is not None:
            options = self.custom_delegation_options
            _check_type("custom_delegation_options", options, CustomDelegationOptions)
        if self.intermediates_dir is not None:
            _check_type("intermediates_dir", self.intermediates_dir, str, os.PathLike)
            if not os.fspath(self.intermediates_dir):
                raise ConfigError("intermediates_dir is an empty path. Name a folder, or use None.")

    def _check_placement(self) -> None:
        if self.cpu_kernels not in get_args(CpuKernels):
            raise ConfigError(
                f"cpu_kernels must be 'portable' or 'cortex-m'; got {self.cpu_kernels!r}."
            )
        if self.keep_old_bytes and (self.npu_rewrites or self.cpu_kernels != "portable"):
            name = "npu_rewrites" if self.npu_rewrites else "cpu_kernels"
            raise ConfigError(f"{name} would change the bytes that keep_old_bytes keeps.")


def check_config(config: object) -> NeutronRecipeConfig:
    if not isinstance(config, NeutronRecipeConfig):
        kind = f"{type(config).__module__}.{type(config).__name__}"
        raise ConfigTypeError(
            f"The config must be a neutron_recipes.NeutronRecipeConfig; got {kind}."
        )
    return config


def _is_by_method(value: object) -> bool:
    # An opened .npz file is a mapping too, but of arrays.
    return isinstance(value, Mapping) and not isinstance(value, np.lib.npyio.NpzFile)


def _for_method(name: str, value: Any, method: str) -> Any:
    if not _is_by_method(value):
        return value
    if method not in value:
        raise ConfigError(
            f"{name} is a dict by method name, but has no entry for {method!r}: "
            f"it has {list(value)}."
        )
    return value[method]


def _repeatable(value: object) -> object:
    return _map_methods(value, lambda each: tuple(each) if isinstance(each, Iterator) else each)


def _map_methods(value: Any, function: Callable[[Any], T]) -> T | dict[str, T]:
    if _is_by_method(value):
        return {method: function(each) for method, each in value.items()}
    return function(value)


def _check_type(name: str, value: object, *expected: type) -> None:
    if not isinstance(value, expected):
        kinds = " or ".join(kind.__name__ for kind in expected)
        raise ConfigTypeError(f"{name} must be a {kinds}; got {value!r}.")


def _check_function(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise ConfigTypeError(f"{name} must be a function; got {type(value).__name__}.")


def _as_flag(name: str, value: object) -> bool:
    # The string "False" would be true, and the backend reads the number 1 as false.
    if value is not None and not isinstance(value, (int, np.bool_)):
        raise ConfigTypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def _as_layer_names(value: Any) -> tuple[str, ...]:
    return _as_names(value, "keep_float takes module paths, such as 'layer1.0.conv1'")


def _as_names(value: Any, wanted: str) -> tuple[str, ...]:
    if value is None:
        return ()
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for name in names:
        if not isinstance(name, str):
            raise ConfigTypeError(f"{wanted}; got {type(name).__name__}.")
    return names


def _as_hook_list(name: str, value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    hooks = tuple(value) if isinstance(value, Iterable) else (value,)
    for hook in hooks:
        if isinstance(hook, type) or not callable(hook):
            raise ConfigTypeError(f"{name} takes functions and pass objects; got {hook!r}.")
    return hooks
