"""Lowers all methods, checks the result, and leaves on the CPU what the NPU gets wrong."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from executorch.exir import EdgeProgramManager

from neutron_recipes.data.reading import listed
from neutron_recipes.errors import AccuracyError
from neutron_recipes.guard import wording
from neutron_recipes.guard.evidence import Evidence, Mend
from neutron_recipes.guard.held_log import log_held_back, release
from neutron_recipes.pipeline.mend_costs import Programs, report_mends, trial_plan
from neutron_recipes.pipeline.path import finish, lower
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.programs.dataflow import Dataflow
from neutron_recipes.programs.method import is_neutron
from neutron_recipes.search.fewest import needed
from neutron_recipes.toolchain.compiler import Layer, PartitionError, layers_of

WRONG = "wrong_lowering"
REFUSED = "refused_partition"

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
    report_mends(plan, programs, manager)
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
        trial = trial_plan(plan, for_board=bool(problem.error and problem.error.is_compilers))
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
        left = [each.message for each in plan.findings[method].listed() if not each.repaired]
        cause = " ".join(left) or "If an edge pass of yours changes the outputs, that is the cause."
        raise AccuracyError(
            f"Method {method!r} is lowered wrongly, even with every operator on the CPU: "
            f"{problem.text} {cause} {wording.TO_EXPORT_ANYWAY}"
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


def _delegated(manager: EdgeProgramManager, method: str) -> list[Layer]:
    steps = Dataflow(manager.exported_program(method)).steps
    return layers_of(step.node for step in steps if is_neutron(step.delegate))
