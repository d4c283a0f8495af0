"""When each fault is looked for."""

import functools

from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram
from torch.fx import GraphModule

from neutron_recipes.findings import Findings
from neutron_recipes.graph.layout import is_permuted
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.passes.repairs import (
    attention_layout,
    bias_overflow,
    clamped_range,
    computed_weights,
    copied_range,
    cpu_layout,
    delegate_layout,
    fused_for_all,
    fused_sigmoid,
    huge_constant,
    max_pool_users,
    missing_kernel,
    moved_range,
    mul_range,
    negative_pad,
    pool_kernel,
    run_time_weights,
    shared_batch_norm_input,
    shared_bias,
    shared_layer,
    shared_range,
    stacked_batch_norm,
    state,
    unexpected_call,
    view_write,
)
from neutron_recipes.scales.ranges import RangeStats


def repair_captured(graph: GraphModule, findings: Findings, recipe_type: NXPRecipeType) -> None:
    view_write.repair(graph, findings)
    attention_layout.repair(graph, findings)
    pool_kernel.repair(graph, findings)
    negative_pad.repair(graph, findings, delegates=recipe_type.delegates)
    if not recipe_type.is_qat:
        stacked_batch_norm.repair(graph, findings)
        computed_weights.repair(graph, findings)
    unexpected_call.repair(graph, findings, recipe_type)
    shared_layer.repair(graph, findings, delegates=recipe_type.delegates)
    if not recipe_type.is_qat:
        shared_batch_norm_input.repair(graph, findings)
    graph.recompile()


def repair_annotated(
    graph: GraphModule, findings: Findings, stats: RangeStats, recipe_type: NXPRecipeType
) -> None:
    fused_sigmoid.repair(graph, findings, stats)
    fused_for_all.repair(graph, findings, recipe_type)
    for kind in (mul_range, clamped_range, shared_range, huge_constant):
        kind.repair(graph, findings, stats)
    if recipe_type.delegates:
        shared_bias.repair(graph, findings)
        moved_range.repair(graph, findings)
    graph.recompile()


def watch_prepared(graph: GraphModule, findings: Findings) -> None:
    mul_range.watch(graph, findings)


def repair_calibrated(graph: GraphModule, findings: Findings, recipe_type: NXPRecipeType) -> None:
    if recipe_type.delegates:
        copied_range.repair(graph, findings)
    bias_overflow.repair(graph, findings)


def repair_converted(graph: GraphModule, findings: Findings) -> None:
    run_time_weights.repair(graph, findings)


def repair_partition(partition: ExportedProgram, findings: Findings) -> None:
    max_pool_users.repair(partition, findings)


def repair_lowered(
    manager: EdgeProgramManager, findings: dict[str, Findings]
) -> EdgeProgramManager:
    if any(_has_permuted_tensor(manager.exported_program(method)) for method in manager.methods):
        manager = manager.transform(
            {
                method: [
                    functools.partial(kind.repair, findings=findings[method])
                    for kind in (delegate_layout, cpu_layout)
                ]
                for method in manager.methods
            }
        )
    for method in manager.methods:
        state.repair(manager.exported_program(method), findings[method])
    return manager


def check_finished(program: ExportedProgram, findings: Findings) -> None:
    missing_kernel.check(program, findings)


def _has_permuted_tensor(program: ExportedProgram) -> bool:
    return any(is_permuted(node.meta.get("val")) for node in program.graph.nodes)
