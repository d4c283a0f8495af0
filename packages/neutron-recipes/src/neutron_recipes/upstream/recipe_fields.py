"""Recipe fields that ExecuTorch 1.5 lacks, and values that make `combine` explain itself."""

from collections.abc import Callable
from typing import Any

from executorch.export import AOQuantizationConfig, ExportRecipe
from torch import nn
from torchao.core.config import AOBaseConfig
from torchao.quantization.transform_module import register_quantize_module_handler


class _SourceHook:
    """Runs a function in the SOURCE_TRANSFORM stage, and leaves the model alone."""

    def __init__(self, function: Callable[[], None]) -> None:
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


def add_version_specific_fields(
    recipe: ExportRecipe,
    *,
    before_quantization: Callable[[], None],
    pre_partitioning_callback: Callable[..., None] | None,
    generate_etrecord: bool,
) -> None:
    hook = _SourceHook(before_quantization)
    if hasattr(recipe, "source_transform_passes"):
        recipe.source_transform_passes = [hook]
    else:
        carrier = AOQuantizationConfig(_NoQuantization(), hook.as_filter)
        recipe.quantization_recipe.ao_quantization_configs = [carrier]
    if hasattr(recipe.lowering_recipe, "pre_partitioning_callback"):
        recipe.lowering_recipe.pre_partitioning_callback = pre_partitioning_callback
    if hasattr(recipe, "generate_etrecord"):
        recipe.generate_etrecord = generate_etrecord


def combined_callback(
    recipe: ExportRecipe, own: Callable[..., None] | None
) -> Callable[..., None] | None:
    """Every recipe's pre-partitioning callback as one. On 1.5 only ours can exist."""
    return getattr(recipe.lowering_recipe, "pre_partitioning_callback", own)


def foreign_source_transforms(recipe: ExportRecipe) -> list[Any]:
    """What other recipes do to the model before it is captured."""
    passes = getattr(recipe, "source_transform_passes", None) or []
    configs = recipe.quantization_recipe.ao_quantization_configs or []
    return [
        *(each for each in passes if not isinstance(each, _SourceHook)),
        *(each for each in configs if not isinstance(each.ao_base_config, _NoQuantization)),
    ]


class _ExplainedFlag(int):
    """`combine` has no hook, but prints flags that conflict: this one prints the remedy too."""

    advice: str

    def __repr__(self) -> str:
        return f"{bool(self)} ({self.advice})"


class _ExclusiveFlag(_ExplainedFlag):
    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, _ExclusiveFlag) else int(self) == other

    __hash__ = int.__hash__


def explained_flag(value: bool, advice: str) -> int:
    """A flag that shows `advice` when it makes `combine` fail."""
    flag = _ExplainedFlag(value)
    flag.advice = advice
    return flag


def exclusive_flag(advice: str) -> int:
    """A false flag that agrees with `False`, but not with another of its kind."""
    flag = _ExclusiveFlag(False)
    flag.advice = advice
    return flag


def quantize_stage_options(recipe: ExportRecipe) -> dict[str, Any]:
    """What the session passes to `QuantizeStage` besides the quantization recipe."""
    hooks = getattr(recipe, "pre_trace_hooks", None)
    return {"pre_trace_hooks": list(hooks)} if hooks else {}
