"""Turns the arguments into a recipe's config."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from executorch.backends.nxp.backend.custom_delegation_options import CustomDelegationOptions
from executorch.export import RecipeType

from neutron_export.arguments import SWITCHES
from neutron_export.console import Console
from neutron_export.data import open_data
from neutron_export.model import LoadedMethod
from neutron_export.user_code import load_object
from neutron_recipes import NeutronRecipeConfig


def make_config(arguments: Namespace, methods: Sequence[LoadedMethod]) -> NeutronRecipeConfig:
    options: dict[str, Any] = {field: getattr(arguments, field) for field in SWITCHES}
    if arguments.compiler:
        options["compiler"] = arguments.compiler
    if not arguments.keep_old_bytes:
        del options["keep_old_bytes"]  # Its default comes from the environment.
    if any(method.arguments.calibration for method in methods):
        options["calibration_data"] = _by_method(methods, _calibration_data)
    if arguments.allow_no_op_partitions:
        options["custom_delegation_options"] = CustomDelegationOptions(allow_no_op_partitions=True)
    return NeutronRecipeConfig(
        _by_method(methods, lambda method: method.specs),
        target=arguments.target,
        operators_not_to_delegate=arguments.exclude,
        cpu_kernels=arguments.cpu_kernels,
        intermediates_dir=arguments.intermediates_dir,
        get_quantizer_fn=arguments.quantizer_fn and load_object(arguments.quantizer_fn),
        train_fn=_by_method(methods, _train_fn),
        observer=arguments.observer,
        random_calibration=arguments.random_calibration,
        own_kernels=arguments.own_kernels,
        keep_float=_by_method(methods, _float_layers),
        **options,
    )


def _by_method(methods: Sequence[LoadedMethod], value: Callable[[LoadedMethod], Any]) -> Any:
    values = {method.name: value(method) for method in methods}
    if len(methods) == 1 or not any(values.values()):
        return values[methods[0].name]
    return values


def _train_fn(method: LoadedMethod) -> Any:
    return method.arguments.train_fn and load_object(method.arguments.train_fn)


def _float_layers(method: LoadedMethod) -> list[str]:
    return [name.strip() for each in method.arguments.keep_float or () for name in each.split(",")]


def _calibration_data(method: LoadedMethod) -> Any:
    # A method that is trained needs none, though others have some.
    return open_data(method.arguments.calibration, method.arguments) or []


def other_recipes(arguments: Namespace) -> list[RecipeType]:
    if not arguments.xnnpack:
        return []
    # Here, because the import takes time that most exports need not spend.
    from executorch.backends.xnnpack.recipes import XNNPackRecipeType

    return [XNNPackRecipeType.FP32]


def with_progress(config: NeutronRecipeConfig, console: Console) -> NeutronRecipeConfig:
    """The config with hooks that announce each stage and change nothing."""

    def announcing(stage: str) -> Any:
        def hook(subject: Any, *_: Any) -> Any:
            console.stage(stage)
            return subject

        return hook

    return dataclasses.replace(
        config,
        post_prepare_passes=[announcing("Training" if config.train_fn else "Calibrating")],
        post_train_passes=[announcing("Quantizing")],
        post_calibration_passes=[announcing("Quantizing")],
        pre_partitioning_callback=announcing("Lowering"),
        post_partitioning_transforms=[announcing("Serializing")],
    )
