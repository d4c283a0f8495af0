"""Run `nox` for lint, types and tests, and `nox --list` for the other sessions."""

import os
from collections.abc import Sequence

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

PYPROJECT = nox.project.load_toml("pyproject.toml")
RECIPES = "packages/neutron-recipes[safetensors,images,audio]"
LEGACY = "packages/neutron-legacy"
MIGRATE = "tools/migrate"
SOURCES = PYPROJECT["tool"]["mypy"]["files"]
EXAMPLES = ["qat", "fusing", "resnet"]
# name: (ExecuTorch, further dependency groups, scripts)
BENCHMARKS = {
    "accuracy": ("1.6", ["pretrained"], ["accuracy", "tuning"]),
    "export": ("1.6", [], ["export_speed"]),
    "data": ("1.6", [], ["data_memory"]),
    "migrate": ("1.5", [], ["migrate_speed"]),
    "coverage": ("1.6", ["vision"], ["npu_coverage"]),
}
# To keep CI within its time. They reach ExecuTorch only through code that both lanes test.
ON_THE_NEWEST_ONLY = [f"tests/recipes/{room}" for room in ("accuracy", "cli", "data", "rewrites")]
# For time too. The `oldest` session runs these on ExecuTorch 1.5.
LEFT_TO_OLDEST = [
    f"tests/recipes/{name}"
    for name in (
        "firmware",
        "test_docs.py",
        "test_exclusions.py",
        "test_models.py",
        "test_sweep.py",
    )
]
BOTH_VERSIONS = nox.parametrize("executorch", ["1.6", "1.5"], ids=["1.6", "1.5"])


def install(session: nox.Session, *packages: str, groups: Sequence[str]) -> None:
    editable = [argument for package in packages for argument in ("-e", package)]
    session.install(*editable, *nox.project.dependency_groups(PYPROJECT, *groups))


def install_all(session: nox.Session, *groups: str, executorch: str = "1.6") -> None:
    install(session, RECIPES, LEGACY, MIGRATE, groups=[f"executorch-{executorch}", *groups])


def install_cortex_m(session: nox.Session, executorch: str = "1.6") -> None:
    """The extra holds NumPy down. One version gets its pins, and the other the newest NumPy."""
    project = nox.project.load_toml("packages/neutron-recipes/pyproject.toml")["project"]
    options = ["--no-deps"] if executorch == "1.6" else []
    session.install(*options, *project["optional-dependencies"]["cortex-m"])


def pytest(session: nox.Session, *arguments: str) -> None:
    session.run("pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff, and the direction of imports."""
    install(session, groups=["lint"])
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": os.pathsep.join(SOURCES)})


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the packages with mypy."""
    install_all(session, "typecheck")
    session.run("mypy")


@nox.session
def migrate(session: nox.Session) -> None:
    """Test the codemod, with no torch installed."""
    install(session, MIGRATE, groups=["test"])
    pytest(session, "tests/migrate")


@nox.session
@BOTH_VERSIONS
def recipes(session: nox.Session, executorch: str) -> None:
    """Test neutron-recipes, and the examples in the docs."""
    install_all(session, "export", executorch=executorch)
    install_cortex_m(session, executorch)
    skipped = ON_THE_NEWEST_ONLY + LEFT_TO_OLDEST if executorch == "1.5" else []
    pytest(session, "tests/recipes", *(f"--ignore={path}" for path in skipped))


@nox.session
@BOTH_VERSIONS
def legacy(session: nox.Session, executorch: str) -> None:
    """Test neutron-legacy, and run migrated code."""
    install_all(session, "export", executorch=executorch)
    pytest(session, "tests/legacy")


@nox.session(default=False)
def oldest(session: nox.Session) -> None:
    """Run the tests that CI has no time for on ExecuTorch 1.5."""
    install_all(session, "export", executorch="1.5")
    install_cortex_m(session, "1.5")
    pytest(session, *LEFT_TO_OLDEST)


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Train, export and check a small model, then migrate some old code."""
    install_all(session, "examples")
    session.run("python", "examples/demo.py", *session.posargs)


@nox.session(default=False)
@nox.parametrize("name", EXAMPLES, ids=EXAMPLES)
def examples(session: nox.Session, name: str) -> None:
    """Run an example. `resnet` downloads a pretrained model."""
    install_all(session, "pretrained" if name == "resnet" else "examples")
    session.run("python", f"examples/{name}.py")


@nox.session(default=False)
@BOTH_VERSIONS
def sweep(session: nox.Session, executorch: str) -> None:
    """Look for wrong programs among generated models and torchvision's families."""
    install_all(session, "export", "vision", executorch=executorch)
    pytest(session, "-m", "", "tests/recipes/test_sweep.py")


@nox.session(default=False)
@BOTH_VERSIONS
def parity(session: nox.Session, executorch: str) -> None:
    """Compare our bytes with the old pipeline's over the whole matrix."""
    install_all(session, "export", executorch=executorch)
    pytest(session, "-m", "", "tests/recipes/test_parity.py")


@nox.session(default=False)
@BOTH_VERSIONS
def slow(session: nox.Session, executorch: str) -> None:
    """Run the other long tests."""
    install_all(session, "export", "slow", executorch=executorch)
    install_cortex_m(session, executorch)
    pytest(session, "-m", "slow", "--ignore=tests/recipes/test_parity.py", "--ignore=tests/dist")


@nox.session(default=False)
def browser(session: nox.Session) -> None:
    """Test the HTML report in headless Chromium."""
    install_all(session, "export", "browser")
    session.run("pytest", "-m", "browser", "tests/recipes", *session.posargs)


@nox.session(default=False)
def coverage(session: nox.Session) -> None:
    """Measure the branch coverage of the default tests."""
    install_all(session, "export")
    install_cortex_m(session)
    pytest(session, "--cov", "--cov-report=term-missing:skip-covered")


@nox.session(default=False)
@nox.parametrize("name", list(BENCHMARKS), ids=list(BENCHMARKS))
def bench(session: nox.Session, name: str) -> None:
    """Measure speed, memory and accuracy against their baselines."""
    executorch, groups, scripts = BENCHMARKS[name]
    install_all(session, "bench", *groups, executorch=executorch)
    if name == "coverage":
        install_cortex_m(session, executorch)
    helpers = {"PYTHONPATH": os.pathsep.join(["tests", "examples"])}
    for script in scripts:
        session.run("python", f"benchmarks/{script}.py", *session.posargs, env=helpers)


@nox.session(default=False)
def dist(session: nox.Session) -> None:
    """Build the packages, then install and use them outside the checkout."""
    install(session, groups=["dist"])
    session.run("pytest", "-m", "slow", "tests/dist", *session.posargs)
