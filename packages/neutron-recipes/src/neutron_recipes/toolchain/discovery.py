"""Finds the SDK, and makes ExecuTorch's Neutron backend importable where there is none."""

import importlib
import importlib.metadata
import importlib.util
import logging
import sys
import warnings
from types import ModuleType, SimpleNamespace
from typing import NoReturn

from neutron_options.recipe import Compiler
from neutron_recipes.errors import HostProgramWarning, SdkError
from neutron_recipes.upstream.stack import find_caller

logger = logging.getLogger(__name__)


_SDK_MODULE = "eiq_neutron_sdk"
_INSTALL_COMMAND = "pip install --index-url https://eiq.nxp.com/repository eiq-neutron-sdk"
# Importing this binds the SDK for the whole backend.
_TARGET_SPEC_MODULE = "executorch.backends.nxp.backend.neutron_target_spec"

_LIBRARIES = ("neutron_recipes.", "neutron_legacy.", "executorch.", "typing_extensions", "warnings")

# Only the MAC count affects partitioning.
_IMXRT700 = SimpleNamespace(
    name="imxrt700", subsystem=False, hwVersion=2, numUnits=1, numPipes=8, numMacs=8
)


def _is_installed() -> bool:
    if _SDK_MODULE in sys.modules:
        return sys.modules[_SDK_MODULE] is not None
    return importlib.util.find_spec(_SDK_MODULE) is not None


# Fixed at import, because ExecuTorch's backend keeps the module that it was imported with.
SDK_INSTALLED = _is_installed()
# What ExecuTorch has said of the SDK as it was imported, for the exports that use it.
_sdk_notices: list[str] = []


def import_backend() -> None:
    """Import ExecuTorch's backend against the SDK, or else against a description of the target."""
    if SDK_INSTALLED:
        _import_with_sdk()
        return
    was_blocked = _SDK_MODULE in sys.modules
    sys.modules[_SDK_MODULE] = _target_description()
    try:
        importlib.import_module(_TARGET_SPEC_MODULE)
    finally:
        del sys.modules[_SDK_MODULE]
        if was_blocked:
            sys.modules[_SDK_MODULE] = None  # type: ignore[assignment]


def load_sdk() -> ModuleType:
    """Return the SDK's module."""
    if not SDK_INSTALLED:
        _refuse_without_sdk()
    return importlib.import_module(_SDK_MODULE)


def compiles_for_board(compiler: Compiler) -> bool:
    """Resolve the `compiler` option: true for a board program, false for a host program."""
    if compiler == "host":
        return False
    if SDK_INSTALLED:
        for notice in _sdk_notices:
            logger.warning("%s Upgrade it with `%s --upgrade`.", notice, _INSTALL_COMMAND)
        return True
    if compiler == "sdk":
        _refuse_without_sdk()
    # The user's own line is at another depth on each route.
    user = find_caller(lambda module, _: not module.startswith(_LIBRARIES))
    warnings.warn(
        f"NXP's eIQ Neutron SDK ({_SDK_MODULE}) is not installed, so this is a host program, which "
        f"will not run on a board. Install the SDK with `{_INSTALL_COMMAND}`, or ask for a host "
        'program with compiler="host" or NEUTRON_COMPILER=host.',
        HostProgramWarning,
        stacklevel=user[1] if user else 1,
    )
    return False


def _import_with_sdk() -> None:
    # Outside the guard, so that a broken ExecuTorch is not blamed on the SDK.
    importlib.import_module("executorch.exir")
    try:
        importlib.import_module(_SDK_MODULE)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            importlib.import_module(_TARGET_SPEC_MODULE)
    except Exception as error:
        # ExecuTorch reports any failed SDK import as "not found"; the context says why.
        cause = error.__context__ or error
        raise SdkError(
            f"NXP's eIQ Neutron SDK ({_SDK_MODULE}) is installed but does not load: {cause!r}. "
            f"Reinstall it with `{_INSTALL_COMMAND}`, or remove it to make host programs."
        ) from error
    _sdk_notices.extend(
        f"NXP's SDK ({_SDK_MODULE}{_sdk_version()}) is old. ExecuTorch says: {each.message}"
        for each in caught
        if "SDK" in str(each.message)
    )


def _sdk_version() -> str:
    found = importlib.metadata.distributions(name=_SDK_MODULE)
    return next((f" {each.version}" for each in found), "")


def _refuse_without_sdk() -> NoReturn:
    raise SdkError(
        f"This needs NXP's eIQ Neutron SDK ({_SDK_MODULE}), which is not installed. "
        f"Install it with `{_INSTALL_COMMAND}`."
    )


def _target_description() -> ModuleType:
    targets = {_IMXRT700.name: _IMXRT700}
    compiler = SimpleNamespace(
        getNeutronTarget=targets.__getitem__, CompilationContext=_refuse_without_sdk
    )
    module = ModuleType(_SDK_MODULE)
    vars(module).update(
        # The SDK has had both names for its compiler.
        neutron_compiler=compiler,
        neutron_converter=compiler,
        neutron_library_utils=SimpleNamespace(
            isNeutronTarget=targets.__contains__, getNeutronTargets=targets.values
        ),
    )
    return module
