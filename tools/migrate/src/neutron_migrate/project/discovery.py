"""Finds the files to look at."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

# A data set may have millions of these, and each would have to be opened to see that it is binary.
_BINARY_SUFFIXES = (
    ".bin",
    ".bmp",
    ".flac",
    ".jpeg",
    ".jpg",
    ".npy",
    ".o",
    ".png",
    ".pt",
    ".pyc",
    ".wav",
)
_WILDCARDS = re.compile(r"\[.*\]|[*?!/\\]")
_REPOSITORY_MARKERS = (".git", ".hg")
_PACKAGE_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg")
_TOOL_FOLDERS = {
    ".git",
    ".hg",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".nox",
    ".pytest_cache",
    ".ruff_cache",
    ".svn",
    ".tox",
    "__pycache__",
    "node_modules",
    "site-packages",
}
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}


@dataclass(frozen=True)
class _IgnoreFile:
    folder: str
    spec: GitIgnoreSpec
    any_word: re.Pattern[str]
    """The longest plain word of each pattern. Most paths have none, and so match no pattern."""


# Those in force, outermost first.
_Rules = tuple[_IgnoreFile, ...]


def discover(paths: Sequence[str], exclude: GitIgnoreSpec) -> dict[str, str]:
    """Each file once, by its real path. A folder that cannot be listed fails like a file."""
    found: dict[str, str] = {}
    for path in paths:
        if not os.path.isdir(path):
            if not exclude.match_file(_relative(path)):
                found.setdefault(os.path.realpath(path), path)
            continue
        root = os.path.realpath(path)
        for shown, real in _walk(path, root, root, _outer_rules(Path(root)), exclude):
            found.setdefault(real, shown)
    return found


def discover_projects(paths: Sequence[str], exclude: GitIgnoreSpec) -> dict[str, str]:
    """The files of the projects that `paths` lie in, unless `discover` has found them all."""
    given = {Path(path).resolve() for path in paths}
    places = set()
    for folder in {path if os.path.isdir(path) else path.parent for path in given}:
        if root := _project_root(folder) or (folder in given and folder):
            places.add(root)
        else:
            # A loose file may lie in a home folder, so only its siblings count.
            places.update(filter(os.path.isfile, folder.glob("*")))
    unseen = places if exclude.patterns else places - given
    return discover(
        [os.path.relpath(path) for path in sorted(unseen)], GitIgnoreSpec.from_lines([])
    )


def _project_root(folder: Path) -> Path | None:
    """The repository, or else the package."""
    for markers in (_REPOSITORY_MARKERS, _PACKAGE_MARKERS):
        for candidate in (folder, *folder.parents):
            if any(os.path.exists(candidate / marker) for marker in markers):
                return candidate
    return None


def _relative(path: str) -> str:
    return os.path.relpath(path) if os.path.isabs(path) else os.path.normpath(path)


def _walk(
    shown: str, folder: str, root: str, rules: _Rules, exclude: GitIgnoreSpec
) -> Iterator[tuple[str, str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield shown, folder
        return
    names = {entry.name for entry in entries}
    if folder != root and names & _ENVIRONMENT_MARKERS:
        return
    if ".git" in names:
        rules = ()
    if ".gitignore" in names:
        rules += _read_rules(Path(folder))
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        is_binary = entry.name.lower().endswith(_BINARY_SUFFIXES)
        if entry.name in _TOOL_FOLDERS or not (is_folder or (entry.is_file() and not is_binary)):
            continue
        path = entry.name if shown == os.curdir else os.path.join(shown, entry.name)
        slash = "/" if is_folder else ""
        if _is_ignored(entry.path + slash, rules) or (
            exclude.patterns
            and (
                exclude.match_file(_relative(path) + slash)
                or exclude.match_file(entry.path[len(root) :] + slash)
            )
        ):
            continue
        if is_folder:
            yield from _walk(path, entry.path, root, rules, exclude)
        else:
            yield path, os.path.realpath(entry.path) if entry.is_symlink() else entry.path


def _is_ignored(path: str, rules: _Rules) -> bool:
    for rule in reversed(rules):
        relative = path[len(rule.folder) :].replace(os.sep, "/").lstrip("/")
        verdict = rule.spec.check_file(relative).include if rule.any_word.search(relative) else None
        if verdict is not None:
            return verdict
    return False


def _read_rules(folder: Path) -> _Rules:
    try:
        lines = (folder / ".gitignore").read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return ()
    patterns = list(filter(_is_pattern, lines))
    words = (
        max(_WILDCARDS.split(line.strip()), key=len)
        for line in patterns
        if line.strip() and line[0] != "#"
    )
    any_word = re.compile("|".join(map(re.escape, words)))
    return (_IgnoreFile(str(folder), GitIgnoreSpec.from_lines(patterns), any_word),)


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _outer_rules(root: Path) -> _Rules:
    """The rules from above `root` in its repository, unless they ignore what was asked for."""
    rules: _Rules = ()
    for folder in root.parents:
        rules = _read_rules(folder) + rules
        if (folder / ".git").exists():
            return () if _is_ignored(f"{root}/", rules) else rules
    return ()
