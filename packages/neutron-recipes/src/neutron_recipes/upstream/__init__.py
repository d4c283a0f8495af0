"""The one home of ExecuTorch's version differences, and of private names that we cannot avoid."""

import neutron_recipes.upstream.startup  # noqa: F401

# isort: split
from neutron_recipes.upstream.private_names import (
    ExperimentalWarning,
    QuantizeStage,
    edge_compile_config,
    edge_ops,
    etrecord_of,
    recipes_are_stable,
    set_stage_result,
    skip_move_to_train,
)
from neutron_recipes.upstream.recipe_fields import (
    add_version_specific_fields,
    combined_callback,
    exclusive_flag,
    explained_flag,
    foreign_source_transforms,
    quantize_stage_options,
)
from neutron_recipes.upstream.session import (
    lowering_input,
    reconfigure_lowering,
    running_session,
    session_models,
    session_recipe,
)

__all__ = [
    "ExperimentalWarning",
    "QuantizeStage",
    "add_version_specific_fields",
    "combined_callback",
    "edge_compile_config",
    "edge_ops",
    "etrecord_of",
    "exclusive_flag",
    "explained_flag",
    "foreign_source_transforms",
    "lowering_input",
    "quantize_stage_options",
    "recipes_are_stable",
    "reconfigure_lowering",
    "running_session",
    "session_models",
    "session_recipe",
    "set_stage_result",
    "skip_move_to_train",
]
