"""What one file means for the others in its project."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    binds: frozenset[str] = frozenset()
    """The names that migration would unbind, though other files may take them from it."""
    uses: frozenset[tuple[str, str]] = frozenset()
    """Old names, each after its module."""
    mocks: frozenset[tuple[str, str]] = frozenset()
    stars_old_module: bool = False
    spies_on_quantization: bool = False
    moves_specs: bool = False
    """Our input specs would turn up in it."""
    keeps_specs: str | None = None
    """What it does that needs ExecuTorch's input specs, as in "uses `x`"."""
    uses_their_recipes: bool = False
    keeps_their_recipes: str | None = None
    """What it does that needs ExecuTorch's recipes."""
