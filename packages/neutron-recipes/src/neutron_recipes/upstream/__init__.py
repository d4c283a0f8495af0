"""ExecuTorch's version differences and private names, and our ways to skip its needless work."""

from neutron_recipes.upstream import startup  # noqa: F401 (before any import of ExecuTorch)
