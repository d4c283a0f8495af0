"""Turns one partition into a delegate, for the board or for the host."""

import contextlib
import copy
import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from executorch.backends.nxp.nxp_backend import NeutronBackend
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch.export import ExportedProgram

from neutron_recipes.errors import CompilerError
from neutron_recipes.toolchain.host_backend import NeutronHostBackend, partition_tag
from neutron_recipes.toolchain.kernel_selection import KernelSelection

T = TypeVar("T")

BOARD_BACKEND_ID: str = NeutronBackend.__name__
HOST_BACKEND_ID: str = NeutronHostBackend.__name__


def compile_partition(
    method: str,
    partition: ExportedProgram,
    compile_specs: list[CompileSpec],
    *,
    for_board: bool,
    kernel_selection: KernelSelection | None,
) -> LoweredBackendModule:
    backend = NeutronBackend if for_board else NeutronHostBackend
    # Resolved first, because collecting kernels changes the working directory.
    working_specs = [_with_absolute_folder(spec) for spec in compile_specs]
    collecting = kernel_selection.collect(method) if kernel_selection else contextlib.nullcontext()
    try:
        with collecting, _multiprocessing_logger_restored():
            result = _outside_thread_pools(
                lambda: backend.preprocess(copy.deepcopy(partition), working_specs)
            )
    # ExecuTorch's converter reports some faults by exiting.
    except (Exception, SystemExit) as error:
        raise CompilerError(_describe_failure(method, partition, error)) from error
    delegate = LoweredBackendModule(
        partition, backend.__name__, result.processed_bytes, compile_specs
    )
    delegate.meta = {"debug_handle_map": result.debug_handle_map}
    return delegate


def _outside_thread_pools(function: Callable[[], T]) -> T:
    """The backend forks, and a fork of a pool's worker exits with an error on joining itself."""
    if threading.current_thread() is threading.main_thread():
        return function()
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call).start()
    return outcome.result()


def _with_absolute_folder(spec: CompileSpec) -> CompileSpec:
    if spec.key != "intermediates_dir" or spec.value == b"None":
        return spec
    return CompileSpec(spec.key, os.path.abspath(spec.value.decode()).encode())


@contextlib.contextmanager
def _multiprocessing_logger_restored() -> Iterator[None]:
    """ExecuTorch's backend adds a handler to this logger for every partition."""
    logger: logging.Logger = multiprocessing.get_logger()
    handlers, level = list(logger.handlers), logger.level
    try:
        yield
    finally:
        logger.handlers[:] = handlers
        logger.setLevel(level)


def _describe_failure(method: str, partition: ExportedProgram, error: BaseException) -> str:
    operators = dict.fromkeys(
        node.target.__name__
        for node in partition.graph.nodes
        if getattr(node.target, "namespace", None) == "aten"
    )
    return (
        f"Compiling partition {partition_tag(partition)} of method {method!r} "
        f"({', '.join(operators)}) failed: {error}\n"
        "Try operators_not_to_delegate with one of these operators, fetch_constants_to_sram=True "
        "if the weights are large, or the SDK release that your ExecuTorch names. To get the "
        'compiler\'s input for a report to NXP, set intermediates_dir and compiler="host".'
    )
