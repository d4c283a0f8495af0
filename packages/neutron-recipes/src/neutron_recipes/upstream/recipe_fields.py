"""The recipe fields that ExecuTorch 1.5 lacks."""

from collections.abc import Callable
from typing import Any

from executorch.export import AOQuantizationConfig, ExportRecipe
from torch import nn
from torchao.core.config import AOBaseConfig
from torchao.quantization.transform_module import register_quantize_module_handler

_HAS_SOURCE_PASSES = "source_transform_passes" in ExportRecipe.__dataclass_fields__


class _SourceHook:
    """Runs a function in the SOURCE_TRANSFORM stage, and leaves the model alone."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def __call__(self, model: nn.Module) -> nn.Module:
        self._function()
        return model

    def as_filter(self, module: nn.Module, name: str) -> bool:
        if not name:
            self._function()
        return False


class _NoQuantization(AOBaseConfig):
    """Carries a filter, which is 1.5's only hook before the model is captured."""


# torchao looks the handler up even though the filter selects no module.
register_quantize_module_handler(_NoQuantization)(lambda module, config: module)


def call_before_capture(recipe: ExportRecipe, function: Callable[[], object]) -> None:
    hook = _SourceHook(function)
    if _HAS_SOURCE_PASSES:
        recipe.source_transform_passes = [hook]
    else:
        carrier = AOQuantizationConfig(_NoQuantization(), hook.as_filter)
        recipe.quantization_recipe.ao_quantization_configs = [carrier]


def ask_for_etrecord(recipe: ExportRecipe) -> None:
    if hasattr(recipe, "generate_etrecord"):
        recipe.generate_etrecord = True


def foreign_source_transforms(recipe: ExportRecipe) -> list[Any]:
    """What other recipes do to the model before it is captured."""
    passes = (recipe.source_transform_passes or []) if _HAS_SOURCE_PASSES else []
    configs = recipe.quantization_recipe.ao_quantization_configs or []
    return [
        *(each for each in passes if not isinstance(each, _SourceHook)),
        *(each for each in configs if not isinstance(each.ao_base_config, _NoQuantization)),
    ]


def pre_trace_hooks(recipe: ExportRecipe) -> list[Callable[[str, nn.Module], None]]:
    return list(getattr(recipe, "pre_trace_hooks", None) or ())


def pre_partitioning_callback(recipe: ExportRecipe) -> Callable[..., None] | None:
    return getattr(recipe.lowering_recipe, "pre_partitioning_callback", None)
