"""Speed of neutron-migrate, as ratios of CPU time within one run.

Needs ExecuTorch 1.5 and ruff to be installed. ExecuTorch is only read, never imported.
"""

import argparse
import multiprocessing
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

from neutron_migrate.model.options import Options
from neutron_migrate.project.jobs import Job, run_job

MIGRATE = (sys.executable, "-m", "neutron_migrate")
RUFF = (sys.executable, "-m", "ruff", "check", "--no-cache", "--isolated", "--exit-zero", "-q")
SCOPE_PASS = """
import pathlib, sys
import libcst
from libcst.metadata import MetadataWrapper, ScopeProvider

for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    module = libcst.parse_module(path.read_bytes())
    MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider)
"""

Tree = dict[Path, bytes]


def installed_sources() -> Tree:
    root = Path(str(distribution("executorch").locate_file("executorch")))
    return {path.relative_to(root): path.read_bytes() for path in sorted(root.rglob("*.py"))}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def process_seconds(command: Sequence[str], folder: Path) -> float:
    """The CPU time of a whole process, with its start-up and its workers."""
    start = children_seconds()
    result = subprocess.run([*command, str(folder)], capture_output=True, text=True, check=False)
    # neutron-migrate's status 1 only says that something was reported.
    allowed = (0, 1) if "neutron_migrate" in command else (0,)
    if result.returncode not in allowed or "Traceback" in result.stderr:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return children_seconds() - start


def seconds_on_a_copy(command: Sequence[str], tree: Tree, folder: Path) -> float:
    for name, data in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    seconds = process_seconds(command, folder)
    shutil.rmtree(folder)
    return seconds


def _migrate_once(data: bytes) -> float:
    start = time.process_time()
    outcome = run_job(Job("one.py", data, Options()))
    if not outcome.findings.calls_rewritten:
        raise RuntimeError(f"Nothing was migrated: {outcome.findings.diagnostics}")
    return time.process_time() - start


def file_seconds(data: bytes) -> float:
    """The CPU time of migrating one file, in a fresh fork of this process: so without start-up."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_migrate_once, (data,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=5, help="runs of each; the best counts")
    parser.add_argument("--tree", type=Path, help="also check this folder, such as a checkout")
    arguments = parser.parse_args()

    sources = installed_sources()
    old = {name: data for name, data in sources.items() if b"executorch_pipeline" in data}
    tests = {n: data for n, data in sources.items() if n in old or n.stem == "executorch_pipeline"}
    many = {Path(f"copy{i}", name): data for i in range(10) for name, data in tests.items()}
    module = b"\n".join(data for data in old.values() if b"__future__" not in data)
    check, lines = (*MIGRATE, "--check"), module.count(b"\n")
    _migrate_once(next(data for data in old.values() if b"to_quantized_edge_program(" in data))

    with TemporaryDirectory() as scratch:
        copy = Path(scratch, "tree")
        comparisons = {
            f"--check of {len(sources)} files / ruff check (goal: below 1)": (
                lambda: seconds_on_a_copy(check, sources, copy),
                lambda: seconds_on_a_copy(RUFF, sources, copy),
            ),
            f"ScopeProvider / migration, {len(tests)} files": (
                lambda: seconds_on_a_copy((sys.executable, "-c", SCOPE_PASS), tests, copy),
                lambda: seconds_on_a_copy(MIGRATE, tests, copy),
            ),
            "Ten times the files": (
                lambda: seconds_on_a_copy(MIGRATE, many, copy),
                lambda: seconds_on_a_copy(MIGRATE, tests, copy),
            ),
            f"{lines} lines, ten times as long (goal: at most 11)": (
                lambda: file_seconds(module * 10),
                lambda: sum(file_seconds(module) for _ in range(10)) / 10,
            ),
        }
        if arguments.tree:
            comparisons[f"--check of {arguments.tree} / ruff check"] = (
                lambda: process_seconds(check, arguments.tree),
                lambda: process_seconds(RUFF, arguments.tree),
            )
        version = distribution("executorch").version
        print(f"ExecuTorch {version}, CPU time, best of {arguments.repeat}")
        for label, (first, second) in comparisons.items():
            # The two take turns, so that a busy spell of the machine meets both.
            rounds = [(first(), second()) for _ in range(arguments.repeat)]
            top, bottom = map(min, zip(*rounds, strict=True))
            print(f"{label:<60}{top / bottom:6.2f}  ({top:.2f} s / {bottom:.2f} s)", flush=True)


if __name__ == "__main__":
    main()
