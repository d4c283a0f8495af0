"""Lowers the unmended program too, so that the guard's findings can say what they cost."""

import contextlib
import copy
import dataclasses

import torch
from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram

from neutron_recipes.errors import CompilerError
from neutron_recipes.guard.cost import Cost
from neutron_recipes.guard.held_log import log_held_back
from neutron_recipes.lowering.partitioning import RecipePartitioner
from neutron_recipes.lowering.plain_graphs import traceable_without_dynamo
from neutron_recipes.pipeline.path import lower
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.programs.serializing import serialized

Programs = dict[str, ExportedProgram]


def report_mends(plan: Plan, programs: Programs, manager: EdgeProgramManager) -> None:
    mends = [(method, mend) for method in programs for mend in plan.evidence[method].mends]
    cost = ""
    if not all(mend.is_free for _, mend in mends):
        cost = f"The cost: {_cost(plan, manager).since(_unmended_cost(plan, programs))}."
    for method, mend in mends:
        price = "It costs nothing on the board." if mend.is_free else cost
        plan.findings[method].mended(mend.kind, mend.layers, f"{mend.text} {price}")


def _unmended_cost(plan: Plan, programs: Programs) -> Cost | None:
    if any(each.floated and not each.unmended for each in plan.evidence.values()):
        return None
    trial = trial_plan(plan, for_board=bool(plan.neutron and plan.neutron.for_board))
    programs = dict(programs)
    with log_held_back(), contextlib.suppress(CompilerError):
        for method, evidence in plan.evidence.items():
            record = trial.records[method]
            record.kept_on_cpu.clear()
            record.kept_float -= evidence.floated
            if evidence.unmended:
                graph, example = evidence.unmended
                plain = traceable_without_dynamo(graph)
                programs[method] = torch.export.export(plain or graph, example, strict=not plain)
        return _cost(trial, lower(trial, programs, None, False))
    return None


def _cost(plan: Plan, manager: EdgeProgramManager) -> Cost:
    return Cost.of(manager, serialized(manager, plan.recipe.executorch_backend_config).buffer)


def trial_plan(plan: Plan, *, for_board: bool) -> Plan:
    """One that writes no file and calls no callback."""
    config = dataclasses.replace(
        plan.config,
        intermediates_dir=None,
        dump_kernel_selection_code=False,
        pre_partitioning_callback=None,
    )
    recipe = copy.copy(plan.recipe)
    recipe.lowering_recipe = lowering = copy.copy(recipe.lowering_recipe)
    if plan.neutron:
        lowering.partitioners = [RecipePartitioner(config, for_board), *lowering.partitioners[1:]]
    trial = dataclasses.replace(plan, config=config, recipe=recipe)
    for method, record in plan.records.items():
        trial.records[method].kept_float |= record.kept_float
        trial.records[method].kept_on_cpu |= record.kept_on_cpu
    return trial
