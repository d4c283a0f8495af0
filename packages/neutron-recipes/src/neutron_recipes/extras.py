"""Imports the packages that only an extra installs."""

import importlib
from types import ModuleType

from neutron_recipes.errors import MissingExtraError


def import_extra(module: str, *, package: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    # OSError is from a package whose shared library is missing.
    except (ImportError, OSError) as error:
        raise MissingExtraError(
            f"{purpose} needs {package}, which did not import ({error}). Install neutron-recipes "
            f"with its '{extra}' extra, or run `pip install {package}`."
        ) from error
