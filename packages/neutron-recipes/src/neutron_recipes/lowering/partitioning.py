"""Sets up ExecuTorch's `NeutronPartitioner` for one method, and runs it."""

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.neutron_partitioner import NXP_DO_NOT_DELEGATE, NeutronPartitioner
from executorch.backends.nxp.nxp_backend import generate_neutron_compile_spec
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.graph_module import get_control_flow_submodules
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.errors import ConfigError, ModelError
from neutron_recipes.findings import Findings
from neutron_recipes.graph.clusters import withdraw
from neutron_recipes.graph.preserved_ops import PRESERVED_OPS
from neutron_recipes.lowering.cpu_reasons import barred_nodes, record_verdicts
from neutron_recipes.lowering.delegates import NeutronPendingBackend
from neutron_recipes.lowering.plain_graphs import is_plain
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.exclusions import Exclusion, log_surprises
from neutron_recipes.passes import phases, registry
from neutron_recipes.toolchain.compiler import BOARD_BACKEND_ID, HOST_BACKEND_ID
from neutron_recipes.upstream.partitioner import partition

OpsToKeep = tuple[list[Any], Callable[[Node], bool] | None]


class RecipePartitioner(NeutronPartitioner):
    """The one in a recipe. Each method of each export gets a copy."""

    def __init__(self, config: NeutronRecipeConfig, for_board: bool) -> None:
        specs = _compile_specs(config, config.intermediates_dir)
        super().__init__(
            specs,
            NeutronTargetSpec(config.target),
            config.custom_delegation_options,
            # The CPU has no kernels for these, so an excluded one has to be decomposed.
            preserve_ops=[op for op in PRESERVED_OPS if not _is_named(op, config.exclusions)],
        )
        backend_id = BOARD_BACKEND_ID if for_board else HOST_BACKEND_ID
        self.delegation_spec = DelegationSpec(backend_id, specs)
        self.config = config
        self.for_board = for_board

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither operators nor the SDK's description of the target can be pickled.
        return type(self), (self.config, self.for_board)


def partitioner_for_method(
    template: RecipePartitioner, program: ExportedProgram, subfolder: str | None
) -> NeutronPartitioner:
    """A copy that knows one method's weights, and has its own folder if `subfolder` is given."""
    config = template.config
    partitioner = object.__new__(NeutronPartitioner)
    vars(partitioner).update(vars(template))
    if config.use_quant_state_dict:
        weights = {name: value.detach() for name, value in program.state_dict.items()}
        partitioner.post_quantization_state_dict = weights
    if subfolder is not None and config.intermediates_dir is not None:
        folder = Path(config.intermediates_dir, subfolder)
        create_intermediates_dir(folder)
        backend_id = template.delegation_spec.backend_id
        partitioner.delegation_spec = DelegationSpec(backend_id, _compile_specs(config, folder))
    return partitioner


def create_intermediates_dir(folder: str | os.PathLike[str]) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"intermediates_dir cannot be created: {error}") from error


class MethodPartitioner(Partitioner):
    """Runs `NeutronPartitioner` on one method, and leaves its partitions to be compiled later."""

    def __init__(
        self,
        neutron: NeutronPartitioner,
        config: NeutronRecipeConfig,
        method: str,
        program: ExportedProgram,
        findings: Findings,
    ) -> None:
        super().__init__()
        self._findings = findings
        self._neutron = neutron
        self._method = method
        self._exclusions = config.exclusions
        _refuse_control_flow(program, method)
        self._is_plain = is_plain(program.graph_module)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> OpsToKeep:
        # A filter costs a second decomposition of the whole graph, and often decides nothing.
        candidates = [node for node in ep.graph.nodes if node.target in self._neutron.preserve_ops]
        if self._is_plain and not candidates:
            return [], None
        ops, accepts = self._neutron.ops_to_not_decompose(ep)
        if self._is_plain and len(verdicts := set(map(accepts, candidates))) == 1:
            return ops if verdicts.pop() else [], None
        return ops, accepts

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        findings, nodes = self._findings, list(exported_program.graph.nodes)
        log_surprises(self._exclusions, nodes, self._method)
        excluding = phases.Excluding(findings, exported_program, set(filter(self._excludes, nodes)))
        for node in registry.run(excluding).excluded:
            node.meta[NXP_DO_NOT_DELEGATE] = True
        excluded = barred_nodes(exported_program)

        # It falls back on the program's fake weights in any case, but prints a line for each.
        neutron = copy.copy(self._neutron)
        known = neutron.post_quantization_state_dict or {}
        neutron.post_quantization_state_dict = {**exported_program.state_dict, **known}

        # The partitioner's search for no-ops reseeds every device's generator.
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call]
        with torch.random.fork_rng(devices=devices):
            result = partition(neutron, exported_program)
            while bad := registry.run(phases.Tagged(findings, exported_program, neutron)).withdrawn:
                withdraw(exported_program.graph, bad)
                result = partition(neutron, exported_program)
        registry.run(phases.Partitioned(findings, result.tagged_exported_program))
        record_verdicts(result.tagged_exported_program, neutron, excluded)
        for tag, spec in result.partition_tags.items():
            result.partition_tags[tag] = DelegationSpec(
                NeutronPendingBackend.__name__, spec.compile_specs
            )
        return result

    def _excludes(self, node: Node) -> bool:
        return any(exclusion.takes(node) for exclusion in self._exclusions)


def _refuse_control_flow(program: ExportedProgram, method: str) -> None:
    """The backend's layout inference fails on subgraphs, with a bare KeyError."""
    if subgraphs := get_control_flow_submodules(program.graph_module):
        _, _, user = subgraphs[0]
        raise ModelError(
            f"Method {method!r} has control flow ({user.target}), which ExecuTorch's Neutron "
            "partitioner cannot handle. Export each branch as a method of its own, or use a "
            "NO_DELEGATE recipe."
        )


def _is_named(operator: object, exclusions: Sequence[Exclusion]) -> bool:
    return any(exclusion.names(str(operator)) for exclusion in exclusions)


def _compile_specs(
    config: NeutronRecipeConfig, folder: str | os.PathLike[str] | None
) -> list[CompileSpec]:
    specs: list[CompileSpec] = generate_neutron_compile_spec(
        config.target,
        intermediates_dir=None if folder is None else os.fspath(folder),
        operators_not_to_delegate=[each.text for each in config.exclusions],
        use_neutron_for_format_conversion=config.use_neutron_for_format_conversion,
        fetch_constants_to_sram=config.fetch_constants_to_sram,
        dump_kernel_selection_code=config.dump_kernel_selection_code,
        use_profiling=config.use_profiling,
    )
    return specs
