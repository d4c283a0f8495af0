"""Speed of neutron-migrate, as ratios of wall time and of CPU time within one run.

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
from typing import NamedTuple

from ruff.__main__ import find_ruff_bin

from neutron_migrate.model.options import Options
from neutron_migrate.project.jobs import Job, run_job

MIGRATE = (sys.executable, "-m", "neutron_migrate")
RUFF = (find_ruff_bin(), "check", "--select=UP", "--no-cache", "--isolated", "--exit-zero", "-q")
SCOPE_PASS = """
import pathlib, sys
import libcst
from libcst.metadata import MetadataWrapper, ScopeProvider

for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    module = libcst.parse_module(path.read_bytes())
    MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider)
"""

Tree = dict[Path, bytes]


class Seconds(NamedTuple):
    wall: float
    cpu: float


def installed_sources() -> Tree:
    root = Path(str(distribution("executorch").locate_file("executorch")))
    return {path.relative_to(root): path.read_bytes() for path in sorted(root.rglob("*.py"))}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def process_seconds(command: Sequence[str], folder: Path) -> Seconds:
    """Of a whole process, with its start-up and its workers."""
    start, cpu_start = time.perf_counter(), children_seconds()
    result = subprocess.run([*command, str(folder)], capture_output=True, text=True, check=False)
    # neutron-migrate's status 1 only says that something was reported.
    allowed = (0, 1) if "neutron_migrate" in command else (0,)
    if result.returncode not in allowed or "Traceback" in result.stderr:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return Seconds(time.perf_counter() - start, children_seconds() - cpu_start)


def write(tree: Tree, folder: Path) -> None:
    for name, data in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def seconds_on_a_copy(command: Sequence[str], tree: Tree, folder: Path) -> Seconds:
    write(tree, folder)
    seconds = process_seconds(command, folder)
    shutil.rmtree(folder)
    return seconds


def _migrate_once(data: bytes) -> Seconds:
    start, cpu_start = time.perf_counter(), time.process_time()
    outcome = run_job(Job("one.py", data, Options()))
    if not outcome.findings.calls_rewritten:
        raise RuntimeError(f"Nothing was migrated: {outcome.findings.diagnostics}")
    return Seconds(time.perf_counter() - start, time.process_time() - cpu_start)


def file_seconds(data: bytes, runs: int = 1) -> Seconds:
    """The mean for migrating one file, in a fresh fork of this process: so without start-up."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        times = [pool.apply(_migrate_once, (data,)) for _ in range(runs)]
    return Seconds(*(sum(each) / runs for each in zip(*times, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=5, help="runs of each; the best counts")
    parser.add_argument(
        "--tree",
        type=Path,
        help="a folder, such as an unpacked wheel, of which a copy is the migrated tree",
    )
    arguments = parser.parse_args()

    sources = installed_sources()
    old = {name: data for name, data in sources.items() if b"executorch_pipeline" in data}
    tests = {n: data for n, data in sources.items() if n in old or n.stem == "executorch_pipeline"}
    many = {Path(f"copy{i}", name): data for i in range(10) for name, data in tests.items()}
    module = b"\n".join(data for data in old.values() if b"__future__" not in data)
    check, lines = (*MIGRATE, "--check"), module.count(b"\n")
    _migrate_once(next(data for data in old.values() if b"to_quantized_edge_program(" in data))

    with TemporaryDirectory() as scratch:
        copy, migrated = Path(scratch, "tree"), Path(scratch, "migrated")
        if arguments.tree:
            shutil.copytree(arguments.tree, migrated, symlinks=True)
        else:
            write(sources, migrated)
        process_seconds(MIGRATE, migrated)
        comparisons = {
            "--check of the migrated tree / ruff (goal: below 1)": (
                lambda: process_seconds(check, migrated),
                lambda: process_seconds(RUFF, migrated),
            ),
            f"--check of {len(sources)} files / ruff (goal: CPU below 1)": (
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
                lambda: file_seconds(module, runs=10),
            ),
        }
        version = distribution("executorch").version
        print(f"ExecuTorch {version}, best of {arguments.repeat}")
        for label, (first, second) in comparisons.items():
            # The two take turns, so that a busy spell of the machine meets both.
            tops, bottoms = zip(
                *((first(), second()) for _ in range(arguments.repeat)), strict=True
            )
            print(f"{label:<56}", end="")
            for clock in Seconds._fields:
                top, bottom = (min(getattr(s, clock) for s in side) for side in (tops, bottoms))
                print(f"  {clock} {top / bottom:5.2f} ({top:.2f} s / {bottom:.2f} s)", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
