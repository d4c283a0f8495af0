"""Finds the files to look at."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

SUFFIXES = {
    ".py": "python",
    ".pyi": "python",
    ".pyw": "python",
    ".ipynb": "notebook",
    ".md": "markdown",
    ".markdown": "markdown",
}
_TOOL_FOLDERS = {
    ".git",
    ".hg",
    ".ipynb_checkpoints",
    ".nox",
    ".svn",
    ".tox",
    "__pycache__",
    "node_modules",
    "site-packages",
}
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}

# Each .gitignore in force, outermost first, with the absolute path of its folder.
_Rules = tuple[tuple[str, GitIgnoreSpec], ...]


def kind_of(path: str) -> str:
    """A file that is named outright and has no known suffix is taken for a script."""
    return SUFFIXES.get(os.path.splitext(path)[1].lower(), "python")


def discover(paths: Sequence[str], exclude: GitIgnoreSpec) -> list[str]:
    """Each file once. A folder that cannot be listed is returned too, to fail like a file."""
    found: dict[str, str] = {}
    for path in paths:
        if not os.path.isdir(path):
            if not exclude.match_file(_relative(path)):
                found.setdefault(os.path.realpath(path), path)
            continue
        root = os.path.realpath(path)
        for shown, real in _walk(path, root, root, _outer_rules(Path(root)), exclude):
            found.setdefault(real, shown)
    return list(found.values())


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
        is_source = os.path.splitext(entry.name)[1].lower() in SUFFIXES
        if entry.name in _TOOL_FOLDERS if is_folder else not (is_source and entry.is_file()):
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
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False


def _read_rules(folder: Path) -> _Rules:
    try:
        lines = (folder / ".gitignore").read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return ()
    return ((str(folder), GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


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
