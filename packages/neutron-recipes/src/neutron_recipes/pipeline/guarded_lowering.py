"""Lowers all methods, checks the result, and leaves on the CPU what the NPU gets wrong."""

import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram

from neutron_recipes.data.reading import listed
from neutron_recipes.errors import AccuracyError, CompilerError
from neutron_recipes.guard import wording
from neutron_recipes.guard.cost import Cost
from neutron_recipes.guard.evidence import Evidence, Mend
from neutron_recipes.guard.held_log import log_held_back, release
from neutron_recipes.lowering.partitioning import RecipePartitioner
from neutron_recipes.lowering.plain_graphs import traceable_without_dynamo
from neutron_recipes.pipeline.path import finish, lower
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.programs.dataflow import Dataflow
from neutron_recipes.programs.method import is_neutron
from neutron_recipes.programs.serializing import serialized
from neutron_recipes.search.fewest import needed
from neutron_recipes.toolchain.compiler import Layer, PartitionError, layers_of

WRONG = "wrong_lowering"
REFUSED = "refused_partition"

Programs = dict[str, ExportedProgram]

# With more layers than this, it pays to ask first whether the compiler takes any.
_FEW_LAYERS = 4


@dataclass(frozen=True)
class _Problem:
    method: str
    text: str
    suspects: Sequence[Layer]
    error: PartitionError | None = None


def lower_guarded(
    plan: Plan, programs: Programs, constants: Any, generate_etrecord: bool
) -> EdgeProgramManager:
    for method in programs:
        plan.evidence.setdefault(method, Evidence())
    quantizing_found, refusals = copy.deepcopy(plan.findings), []
    while True:
        plan.findings.update(copy.deepcopy(quantizing_found))
        try:
            with log_held_back() as log:
                manager, problem = _lower_and_check(plan, programs, constants, generate_etrecord)
            if problem is None or not plan.guards:
                break
            refusals += [problem.error] if problem.error and problem.error.is_compilers else []
            _move_to_cpu(plan, programs, problem)
            log.clear()
        finally:
            release(log)
    if problem is not None:
        if problem.error:
            raise problem.error
        text = f"{problem.text[0].upper()}{problem.text[1:]} {wording.TO_MEND_IT}"
        plan.findings[problem.method].warn(WRONG, text)
    assert manager is not None
    if refusals and not any(_delegated(manager, method) for method in programs):
        raise refusals[0]
    _report_mends(plan, programs, manager)
    # It holds samples and graphs, and the session holds the plan.
    plan.evidence.clear()
    return finish(plan, manager)


def _lower_and_check(
    plan: Plan, programs: Programs, constants: Any = None, generate_etrecord: bool = False
) -> tuple[EdgeProgramManager | None, _Problem | None]:
    try:
        manager = lower(plan, programs, constants, generate_etrecord)
    except PartitionError as error:
        who = "NXP's compiler refused" if error.is_compilers else "ExecuTorch could not convert"
        text = f"{who} the partition: {error.__cause__}\n"
        return None, _Problem(error.method, text, error.layers, error)
    for method in programs:
        reference = plan.evidence.get(method, Evidence()).reference
        if reference and (wrong := reference.disagreement(manager, method)):
            return manager, _Problem(method, wrong, _delegated(manager, method))
    return manager, None


def _move_to_cpu(plan: Plan, programs: Programs, problem: _Problem) -> None:
    method, record = problem.method, plan.records[problem.method]
    suspects = [each for each in problem.suspects if each.origin not in record.kept_on_cpu]

    def passes(on_cpu: Sequence[Layer], on_npu: Layer | None = None) -> bool:
        trial = _trial_plan(plan, for_board=bool(problem.error and problem.error.is_compilers))
        trial.records[method].kept_on_cpu |= {each.origin for each in on_cpu}
        trial.evidence = {} if problem.error else plan.evidence
        with log_held_back():
            manager, found = _lower_and_check(trial, {method: programs[method]})
        if found is None:
            assert manager is not None
            return on_npu is None or on_npu in _delegated(manager, method)
        # Another partition's refusal has its own turn.
        return bool(problem.error) and not any(each in suspects for each in found.suspects)

    if problem.error and not suspects:
        raise problem.error
    if not problem.error and not (suspects and passes(suspects)):
        raise AccuracyError(
            f"Method {method!r} is lowered wrongly, even with every operator on the CPU: "
            f"{problem.text} The cause may be a fault that a warning names, or an edge pass of "
            "your own. "
            f"{wording.TO_EXPORT_ANYWAY}"
        )
    one_of_each = {each.operator: each for each in reversed(suspects)}.values()
    alone = (
        passes([each for each in suspects if each != layer], layer)
        for layer in dict.fromkeys([*one_of_each, suspects[-1]])
    )
    culprits = suspects
    if not problem.error or len(suspects) <= _FEW_LAYERS or any(alone):
        culprits = needed(suspects, lambda _, rest: passes(rest))
    record.kept_on_cpu |= {each.origin for each in culprits}
    names = tuple(dict.fromkeys(each.name for each in culprits))
    separator = "" if problem.error else " "
    text = f"{problem.text}{separator}The guard left {listed(names)} on the CPU."
    kind = REFUSED if problem.error and problem.error.is_compilers else WRONG
    plan.evidence[method].mends.append(Mend(kind, names, text, is_free=False))


def _trial_plan(plan: Plan, *, for_board: bool) -> Plan:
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


def _delegated(manager: EdgeProgramManager, method: str) -> list[Layer]:
    steps = Dataflow(manager.exported_program(method)).steps
    return layers_of(step.node for step in steps if is_neutron(step.delegate))


def _report_mends(plan: Plan, programs: Programs, manager: EdgeProgramManager) -> None:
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
    trial = _trial_plan(plan, for_board=bool(plan.neutron and plan.neutron.for_board))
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
