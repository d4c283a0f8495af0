"""Answers questions about how a project's files reach each other."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache, cached_property
from itertools import chain
from pathlib import PurePath

from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import FileError
from neutron_migrate.project.context import executorch_tests
from neutron_migrate.project.links import Module, import_words, read_links, sources_of
from neutron_migrate.project.survey import File
from neutron_migrate.text.encoding import searchable

_RARE_WORDS = api.LEGACY_NAMES | api.RECIPE_NAMES | {api.PIPELINE_BASENAME}
_TESTS_PACKAGE = tuple(api.PIPELINE.split(".")[:-1])


Names = defaultdict[File, set[str]]


class Index:
    """Files are only taken apart when a question needs them."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = [file for file in files if file.kind != "plain"]
        self._links = cache(read_links)
        self._by_stem: dict[str, list[File]] = defaultdict(list)
        for file in self._files:
            self._by_stem[_stem(file)].append(file)
        self._names = cache(_module_names)
        self._importers = cache(self._find_importers)
        self._programs = cache(self._find_programs)

    def containing(
        self, words: Collection[str], among: Iterable[File] | None = None
    ) -> Iterator[tuple[File, list[str]]]:
        needles = {word: word.encode() for word in words}
        for file in self._files if among is None else among:
            with contextlib.suppress(FileError):
                data = searchable(file.data)
                if found := [word for word, needle in needles.items() if needle in data]:
                    yield file, found

    def borrowings(self, lent: Mapping[File, Set[str]]) -> tuple[Names, Names]:
        """Which of its names other files take from each file, and which they mock there."""
        imported: Names = defaultdict(set)
        patched: Names = defaultdict(set)
        searches = [self.containing({n for names in lent.values() for n in names & _RARE_WORDS})]
        # An alias such as `p` is in every file, so it is only sought where its module is.
        aliases = {file: names - _RARE_WORDS for file, names in lent.items() if names - _RARE_WORDS}
        if aliases:
            users = {user for user, _ in self.containing(set(map(_stem, aliases)))}
            users = users.union(*map(self._programs, aliases))
            searches.append(self.containing(set().union(*aliases.values()), users))
        for user, found in chain(*searches):
            for name in found:
                for module, is_patch in sources_of(name, self._links(user), user.real_path):
                    for lender in _reachable(self._files_named(module), self._stars) - {user}:
                        (patched if is_patch else imported)[lender].add(name)
        return imported, patched

    def spread(self, reasons: Mapping[File, str], candidates: Collection[File]) -> dict[File, str]:
        """Hands each reason on to the candidates that may run in one program with its file.

        Two files may if one imports the other, or a third imports both. Each candidate that is
        reached hands the reason on in turn.
        """
        reached: dict[File, str] = {}
        waiting = [candidate for candidate in candidates if candidate not in reasons]
        programs: set[File] = set()
        pending = list(reasons.items())
        while pending and waiting:
            file, reason = pending.pop(0)
            programs |= self._programs(file)
            new = [other for other in waiting if not programs.isdisjoint(self._programs(other))]
            reached |= dict.fromkeys(new, reason)
            pending += [(other, reason) for other in new]
            waiting = [other for other in waiting if other not in reached]
        return reached

    def _files_named(self, module: Module) -> list[File]:
        namesakes = self._by_stem.get(module[-1], ()) if module else ()
        return [file for file in namesakes if self._is_named(file, module)]

    def _is_named(self, file: File, module: Module) -> bool:
        return any(name[-len(module) :] == module for name in self._names(file))

    def _stars(self, file: File) -> list[File]:
        """The files whose names it passes on without spelling them."""
        links = self._links(file)
        modules = links.loaded | links.names.get("*", set())
        return [source for module in modules for source in self._files_named(module)]

    def _find_programs(self, file: File) -> set[File]:
        """The file, and all that import it by any number of steps."""
        return _reachable([file], self._importers)

    def _find_importers(self, file: File) -> list[File]:
        stem = _stem(file)
        folder, name = os.path.split(file.real_path)
        # pytest hands what a conftest.py makes to all below it, and a package runs its __init__.
        is_implied = name in ("conftest.py", "__init__.py")
        candidates = self._files if is_implied else ()
        below = [other for other in candidates if other.real_path.startswith(folder + os.sep)]
        return below + [
            other
            for other in self._by_import_word.get(os.fsencode(stem), ())
            if any(self._leads_to(m, other, file) for m in self._links(other).by_stem.get(stem, ()))
        ]

    def _leads_to(self, module: Module, importer: File, file: File) -> bool:
        """`import openvino` does not mean an openvino.py that lies deep inside some package."""
        parts = self._names(file)[0]
        if parts[-len(module) :] != module:
            return self._is_named(file, module)
        root = parts[: -len(module)]
        is_deep = sum(root[:end] in self._packages for end in range(1, len(root) + 1)) > 1
        return not is_deep or PurePath(importer.real_path).parent.parts == root

    @cached_property
    def _packages(self) -> set[Module]:
        return {
            self._names(f)[0] for f in self._files if os.path.basename(f.real_path) == "__init__.py"
        }

    @cached_property
    def _by_import_word(self) -> dict[bytes, list[File]]:
        stems = set(map(os.fsencode, self._by_stem))
        files = defaultdict(list)
        for file in self._files:
            for word in import_words(file) & stems:
                files[word].append(file)
        return files


def _stem(file: File) -> str:
    folder, name = os.path.split(os.path.splitext(file.real_path)[0])
    return os.path.basename(folder) if name == "__init__" else name


def _module_names(file: File) -> list[Module]:
    parts = PurePath(file.real_path).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    # A checkout of ExecuTorch is imported as `executorch`, whatever its folder is called.
    if tests := executorch_tests(os.path.dirname(file.real_path)):
        return [parts, _TESTS_PACKAGE + parts[len(PurePath(tests).parts) :]]
    return [parts]


def _reachable(start: Iterable[File], next_to: Callable[[File], Iterable[File]]) -> set[File]:
    found: set[File] = set()
    pending = list(start)
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += next_to(file)
    return found
