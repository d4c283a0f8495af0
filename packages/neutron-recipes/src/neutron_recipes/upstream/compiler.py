"""The way to NXP's compiler, which ExecuTorch 1.6 has renamed."""

from collections.abc import Callable

from executorch.backends.nxp import nxp_backend


def compiler_call(dump_kernel_selection_code: bool) -> Callable[..., bytes]:
    """Takes a TFLite model, the target, the tag, `fetch_constants_to_sram` and `use_profiling`."""
    call: Callable[..., bytes]
    if hasattr(nxp_backend, "NeutronCompilerManager"):
        call = nxp_backend.NeutronCompilerManager(dump_kernel_selection_code).compile
    else:
        call = nxp_backend.NeutronConverterManager(dump_kernel_selection_code).convert
    return call
