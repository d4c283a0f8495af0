"""What a migration is told about the code, beyond its text."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    # What the user asks for.
    to: Literal["recipes", "legacy"] = "recipes"
    from_version: str | None = None
    from_their_recipes: bool = False
    keep_old_bytes: bool = False
    makes_edits: bool = True
    """Otherwise it is enough to know whether there would be any."""

    # What the file's place means.
    is_read_only: bool = False
    """It is read only for what it means to other files."""
    is_linked_in: bool = False
    """It lies outside the project, and a link leads to it."""
    line_length: int | None = None
    """The formatter's. None infers it from the code."""
    line_limit: int | None = None
    """The linter's."""
    is_package_init: bool = False
    is_old_module: bool = False
    is_in_executorch_tests: bool = False
    """Then the old module's siblings are part of the project."""
    is_in_executorch_backend: bool = False

    # What other files mean for this one.
    imported_elsewhere: frozenset[str] = frozenset()
    """Names that they take from this module."""
    patched_elsewhere: frozenset[str] = frozenset()
    """Names that they mock in this module."""
    mocked_elsewhere: frozenset[tuple[str, str]] = frozenset()
    """Names that they mock in an old module, each after that module."""
    rebound_by_stars: frozenset[str] = frozenset()
    """Old names that its star imports from them may give another meaning."""
    names_taken: frozenset[str] = frozenset()
    """New names that mean something else in a file that shares its namespace."""
    passes_star_on: bool = False
    """They may take names from it that only its star import of an old module supplies."""
    exports_elsewhere: bool = False
    """They export with the old functions or with recipes."""
    specs_held: str | None = None
    """Why input specs must stay ExecuTorch's."""
    recipes_held: str | None = None
    """Why recipes, and so specs too, must stay ExecuTorch's."""
