"""Finds the files to look at."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Patterns: TypeAlias = "GitIgnoreSpec | None"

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
    spec: "GitIgnoreSpec"
    any_word: re.Pattern[str]
    """The longest plain word of each pattern. Most paths have none, and so match no pattern."""


# Those in force, outermost first.
_Rules = tuple[_IgnoreFile, ...]


def read_patterns(lines: Sequence[str]) -> Patterns:
    if not lines:
        return None
    # Loading this takes as long as searching a thousand files.
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


@dataclass
class Found:
    paths: dict[str, str] = field(default_factory=dict)
    """Each file once, by its real path. A folder that cannot be listed fails like a file."""
    links: dict[str, str] = field(default_factory=dict)
    """Where each link leads. Code may import a file by a link's name."""
    outside: set[str] = field(default_factory=set)
    """The files that links lead to, out of the project that they stand in."""


def discover(paths: Sequence[str], exclude: Patterns) -> Found:
    found, inside = Found(), set()
    for path in paths:
        root = os.path.realpath(path)
        if os.path.islink(path):
            found.links[str(Path(path).parent.resolve() / Path(path).name)] = root
        if os.path.isdir(path):
            files = list(_walk(path, root, root, _outer_rules(Path(root)), exclude, found.links))
        else:
            files = [] if exclude and exclude.match_file(_relative(path)) else [(path, root)]
        project = os.path.join(_project_of(Path(path).absolute()), "")
        for shown, real in files:
            found.paths.setdefault(real, shown)
            if real.startswith(project):
                inside.add(real)
    found.outside = found.paths.keys() - inside
    return found


def _project_of(path: Path) -> Path:
    """A link belongs to the project that it stands in, wherever it leads."""
    for step in (*reversed(path.parents), path):
        if step.is_symlink() and (root := _project_root(step.parent.resolve())):
            return root
    folder = (path if os.path.isdir(path) else path.parent).resolve()
    return _project_root(folder) or folder


def discover_projects(paths: Sequence[str], exclude: Patterns) -> Found:
    """The files of the projects that `paths` lie in, unless `discover` has found them all."""
    given = {Path(path).resolve() for path in paths}
    homes = (_project_root(_project_of(Path(path).absolute())) for path in paths)
    places = set(filter(None, homes))
    for folder in {path if os.path.isdir(path) else path.parent for path in given}:
        if root := _project_root(folder) or (folder in given and folder):
            places.add(root)
        else:
            # A loose file may lie in a home folder, so only its siblings count.
            places.update(filter(os.path.isfile, folder.glob("*")))
    unseen = places if exclude else places - given
    return discover([os.path.relpath(path) for path in sorted(unseen)], None)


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
    shown: str, folder: str, root: str, rules: _Rules, exclude: Patterns, links: dict[str, str]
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
    prefix = "" if shown == os.curdir else os.path.join(shown, "")
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.is_symlink():
            links[entry.path] = os.path.realpath(entry.path)
        is_binary = entry.name.lower().endswith(_BINARY_SUFFIXES)
        if entry.name in _TOOL_FOLDERS or not (is_folder or (entry.is_file() and not is_binary)):
            continue
        path = prefix + entry.name
        slash = "/" if is_folder else ""
        if (rules and _is_ignored(entry.path + slash, rules)) or (
            exclude
            and (
                exclude.match_file(_relative(path) + slash)
                or exclude.match_file(entry.path[len(root) :] + slash)
            )
        ):
            continue
        if is_folder:
            yield from _walk(path, entry.path, root, rules, exclude, links)
        else:
            yield path, links.get(entry.path, entry.path)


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
    spec = read_patterns(patterns)
    return (_IgnoreFile(str(folder), spec, any_word),) if spec else ()


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    try:
        read_patterns([line])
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
