"""What a migration is told about the code, beyond its text."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    to: Literal["recipes", "legacy"] = "recipes"
    from_version: str | None = None
    line_length: int | None = None
    """None infers it from the code."""
    is_package_init: bool = False
    is_in_executorch_tests: bool = False
    """Then the old module's siblings are being migrated too."""
    imported_elsewhere: frozenset[str] = frozenset()
    """Old functions that other files import from this one."""
    patched_elsewhere: frozenset[str] = frozenset()
    """Old functions that other files mock in this one."""
