"""The one home of ExecuTorch's version differences, and of private names that we cannot avoid."""

from neutron_recipes.upstream import startup  # noqa: F401 (before any import of ExecuTorch)
