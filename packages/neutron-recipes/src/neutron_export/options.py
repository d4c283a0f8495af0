"""Turns the arguments into a recipe's config."""

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from executorch.backends.nxp.backend.custom_delegation_options import CustomDelegationOptions
from executorch.export import RecipeType

from neutron_export.console import Console
from neutron_export.data import open_data
from neutron_export.model import LoadedMethod
from neutron_export.user_code import loaded
from neutron_options.option import options_of
from neutron_options.recipe import RecipeOptions
from neutron_recipes import NeutronRecipeConfig


def make_config(arguments: Namespace, methods: Sequence[LoadedMethod]) -> NeutronRecipeConfig:
    options: dict[str, Any] = {}
    for field, option in options_of(RecipeOptions).items():
        value = functools.partial(_value, option.key or field)
        options[field] = _by_method(methods, value) if option.per_method else value(methods[0])
    if any(method.arguments.calibration for method in methods):
        options["calibration_data"] = _by_method(methods, _calibration_data)
    if arguments.allow_no_op_partitions:
        options["custom_delegation_options"] = CustomDelegationOptions(allow_no_op_partitions=True)
    return NeutronRecipeConfig(_by_method(methods, lambda method: method.specs), **options)


def _by_method(methods: Sequence[LoadedMethod], value: Callable[[LoadedMethod], Any]) -> Any:
    values = {method.name: value(method) for method in methods}
    if len(methods) == 1 or not any(values.values()):
        return values[methods[0].name]
    return values


def _value(key: str, method: LoadedMethod) -> Any:
    value = getattr(method.arguments, key)
    if key == "keep_float":
        return [name.strip() for each in value for name in each.split(",")]
    return loaded(value)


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
