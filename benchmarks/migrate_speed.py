"""Speed of neutron-migrate, as ratios within one run.

Needs ExecuTorch 1.5 and ruff to be installed. ExecuTorch is only read, never imported.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

MIGRATE = (sys.executable, "-m", "neutron_migrate")
RUFF = (sys.executable, "-m", "ruff", "check", "--no-cache", "--isolated", "--exit-zero", "-q")
SCOPE_PASS = """
import multiprocessing, pathlib, sys
import libcst
from libcst.metadata import MetadataWrapper, ScopeProvider

def analyse(path):
    module = libcst.parse_module(path.read_bytes())
    MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider)

if __name__ == "__main__":
    files = sorted(pathlib.Path(sys.argv[2]).rglob("*.py"))
    if sys.argv[1] == "serial":
        list(map(analyse, files))
    else:
        with multiprocessing.Pool() as pool:
            pool.map(analyse, files, chunksize=1)
"""

Tree = dict[Path, bytes]
Run = tuple[Sequence[str], Tree]


def installed_sources() -> Tree:
    root = Path(str(distribution("executorch").locate_file("executorch")))
    return {path.relative_to(root): path.read_bytes() for path in sorted(root.rglob("*.py"))}


def seconds(command: Sequence[str], tree: Tree, folder: Path) -> float:
    """The wall time of a whole process, on a fresh copy of the files."""
    for name, data in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    start = time.perf_counter()
    result = subprocess.run([*command, str(folder)], capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - start
    shutil.rmtree(folder)
    # neutron-migrate's status 1 only says that something was reported.
    if result.returncode not in ((0, 1) if command == MIGRATE else (0,)) or (
        "Traceback" in result.stderr
    ):
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return elapsed


def best_times(runs: dict[str, Run], repeat: int, folder: Path) -> dict[str, float]:
    """The commands take turns, so that a busy spell of the machine meets them all."""
    rounds = [{name: seconds(*run, folder) for name, run in runs.items()} for _ in range(repeat)]
    return {name: min(times[name] for times in rounds) for name in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, help="runs of each; the best counts")
    repeat = parser.parse_args().repeat

    sources = installed_sources()
    old = {name: data for name, data in sources.items() if b"executorch_pipeline" in data}
    clean = {name: data for name, data in sources.items() if name not in old}
    # Both sides get only the files that need work, which is the harder comparison.
    tests = {n: data for n, data in sources.items() if n in old or n.stem == "executorch_pipeline"}
    many = {Path(f"copy{i}", name): data for i in range(10) for name, data in tests.items()}
    module = b"\n".join(data for data in old.values() if b"__future__" not in data)

    with TemporaryDirectory() as scratch:
        script = Path(scratch, "scope_pass.py")
        script.write_text(SCOPE_PASS)
        runs: dict[str, Run] = {
            "scan": (MIGRATE, clean),
            "ruff": (RUFF, clean),
            "migrate": (MIGRATE, tests),
            "scopes": ((sys.executable, str(script), "serial"), tests),
            "parallel scopes": ((sys.executable, str(script), "parallel"), tests),
            "many": (MIGRATE, many),
            "file": (MIGRATE, {Path("one.py"): module}),
            "long file": (MIGRATE, {Path("one.py"): module * 10}),
        }
        times = best_times(runs, repeat, Path(scratch, "tree"))

    version, lines = distribution("executorch").version, module.count(b"\n")
    print(f"ExecuTorch {version}, {os.cpu_count()} cores, wall time, best of {repeat}")
    for label, top, bottom, goal in (
        (f"Scan of {len(clean)} clean files / ruff check", "scan", "ruff", "at most 1"),
        (f"ScopeProvider / migration, {len(tests)} files", "scopes", "migrate", "at least 3"),
        ("The same, ScopeProvider on all cores", "parallel scopes", "migrate", "at least 3"),
        ("Ten times the files", "many", "migrate", "at most about 10"),
        (f"A file of {lines} lines, ten times as long", "long file", "file", "at most about 10"),
    ):
        detail = f"{times[top]:.2f} s / {times[bottom]:.2f} s; goal: {goal}"
        print(f"{label:<48}{times[top] / times[bottom]:6.2f}  ({detail})")


if __name__ == "__main__":
    main()
