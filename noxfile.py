"""Run `nox` for lint, types and tests, and `nox --list` for the other sessions."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

PYPROJECT = nox.project.load_toml("pyproject.toml")
RECIPES = "packages/neutron-recipes[verify,safetensors]"
LEGACY = "packages/neutron-legacy"
MIGRATE = "tools/migrate"
EXECUTORCH = nox.parametrize("executorch", ["1.6", "1.5"], ids=["1.6", "1.5"])


def install(session: nox.Session, *packages: str, groups: tuple[str, ...] = ()) -> None:
    editable = [argument for package in packages for argument in ("-e", package)]
    session.install(*editable, *nox.project.dependency_groups(PYPROJECT, *groups))


def install_all(session: nox.Session, executorch: str = "1.6") -> None:
    install(
        session, RECIPES, LEGACY, MIGRATE, groups=(f"executorch-{executorch}", "test", "export")
    )


def pytest(session: nox.Session, *arguments: str) -> None:
    session.run("pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff."""
    install(session, groups=("lint",))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the packages with mypy."""
    install(session, RECIPES, LEGACY, MIGRATE, groups=("executorch-1.6", "typecheck"))
    session.run("mypy")


@nox.session
def migrate(session: nox.Session) -> None:
    """Test the codemod, with no torch installed."""
    install(session, MIGRATE, groups=("test",))
    pytest(session, "tests/migrate")


@nox.session
@EXECUTORCH
def recipes(session: nox.Session, executorch: str) -> None:
    """Test neutron-recipes."""
    install_all(session, executorch)
    pytest(session, "tests/recipes")


@nox.session
@EXECUTORCH
def legacy(session: nox.Session, executorch: str) -> None:
    """Test neutron-legacy, and run migrated code."""
    install_all(session, executorch)
    pytest(session, "tests/legacy")
