"""Answers questions about how a project's files reach each other."""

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
from neutron_migrate.text.encoding import contains, searchable

_RARE_WORDS = api.LEGACY_NAMES | api.RECIPE_NAMES | {api.PIPELINE_BASENAME}
_TESTS_PACKAGE = tuple(api.PIPELINE.split(".")[:-1])
_SEARCHES_THAT_PAY_FOR_AN_INDEX = 40

Names = defaultdict[File, set[str]]


class Index:
    """Files are only taken apart when a question needs them."""

    def __init__(self, files: Sequence[File], symlinks: Mapping[str, str]) -> None:
        self._files = [file for file in files if file.kind != "plain"]
        self._large = [file for file in self._files if file.kept is None]
        self._kept = dict(self.texts(file for file in self._files if file.kept is not None))
        self._symlinks_to: dict[str, list[str]] = defaultdict(list)
        for link, target in symlinks.items():
            self._symlinks_to[target].append(link)
        self.links = cache(read_links)
        self.importers = cache(self._find_importers)
        self._by_stem: dict[str, list[File]] = defaultdict(list)
        for file in self._files:
            for stem in self._stems(file):
                self._by_stem[stem].append(file)
        self._names = cache(self._module_names)
        self._programs = cache(self._find_programs)

    def texts(self, among: Iterable[File] | None = None) -> Iterator[tuple[File, bytes]]:
        for file in self._files if among is None else among:
            try:
                yield file, searchable(file.data)
            except FileError:
                continue

    def containing(self, words: Collection[str]) -> Iterator[tuple[File, str]]:
        """Each file that holds one of the words, with that word."""
        for word in words:
            needle = os.fsencode(word)
            texts = chain(self._kept.items(), self.texts(self._large))
            yield from [(file, word) for file, data in texts if contains(data, needle)]

    def borrowings(self, lent: Mapping[File, Set[str]]) -> tuple[Names, Names]:
        """Which of its names other files take from each file, and which they mock there."""
        imported: Names = defaultdict(set)
        patched: Names = defaultdict(set)
        names = set().union(*lent.values())
        found = list(self.containing(names & _RARE_WORDS))
        # An alias such as `p` is in every file, so it is only sought where its module is.
        if aliasing := [file for file, names in lent.items() if names - _RARE_WORDS]:
            stems = set().union(*map(self._stems, aliasing))
            users = {user for user, _ in self.containing(stems)}
            for user, data in self.texts(users.union(*map(self._programs, aliasing))):
                found += [(user, name) for name in names - _RARE_WORDS if name.encode() in data]
        for user, name in found:
            for module, is_patch in sources_of(name, self.links(user), user.real_path):
                for lender in reachable(self.files_named(module), self.starred_by) - {user}:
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

    def files_named(self, module: Module) -> list[File]:
        namesakes = self._by_stem.get(module[-1], ()) if module else ()
        return [file for file in namesakes if self._is_named(file, module)]

    def _is_named(self, file: File, module: Module) -> bool:
        return any(name[-len(module) :] == module for name in self._names(file))

    def starred_by(self, file: File) -> list[File]:
        """The files whose names it passes on without spelling them."""
        links = self.links(file)
        modules = links.loaded | links.names.get("*", set())
        return [source for module in modules for source in self.files_named(module)]

    def _find_programs(self, file: File) -> set[File]:
        """The file, and all that import it by any number of steps."""
        return reachable([file], self.importers)

    def _find_importers(self, file: File) -> list[File]:
        folder, name = os.path.split(file.real_path)
        # pytest hands what a conftest.py makes to all below it, and a package runs its __init__.
        is_implied = name in ("conftest.py", "__init__.py")
        candidates = self._files if is_implied else ()
        below = [other for other in candidates if other.real_path.startswith(folder + os.sep)]
        return below + [
            other
            for stem in self._stems(file)
            for other in self._naming(stem)
            if any(self._leads_to(m, other, file) for m in self.links(other).by_stem.get(stem, ()))
        ]

    def _naming(self, stem: str) -> Sequence[File]:
        """Among them are all that import a module of this name."""
        word = os.fsencode(stem)
        if self.importers.cache_info().misses > _SEARCHES_THAT_PAY_FOR_AN_INDEX:
            return self._by_import_word.get(word, ())
        return [file for file, _ in self.containing([stem]) if word in import_words(file)]

    def _leads_to(self, module: Module, importer: File, file: File) -> bool:
        """`import openvino` does not mean an openvino.py that lies deep inside some package."""
        parts = self._names(file)[0]
        if parts[-len(module) :] != module:
            return self._is_named(file, module)
        root = parts[: -len(module)]
        is_deep = sum(root[:end] in self._packages for end in range(1, len(root) + 1)) > 1
        return not is_deep or PurePath(importer.real_path).parent.parts == root

    def _stems(self, file: File) -> set[str]:
        return set(map(_stem, self._paths(file)))

    def _paths(self, file: File) -> list[str]:
        """Its own, and those through a link to it or to a folder above it."""
        path = folder = file.real_path
        paths = [path]
        while self._symlinks_to and folder != os.path.dirname(folder):
            paths += [link + path[len(folder) :] for link in self._symlinks_to.get(folder, ())]
            folder = os.path.dirname(folder)
        return paths

    def _module_names(self, file: File) -> list[Module]:
        names = [PurePath(path).with_suffix("").parts for path in self._paths(file)]
        names = [parts[:-1] if parts[-1] == "__init__" else parts for parts in names]
        # A checkout of ExecuTorch is imported as `executorch`, whatever its folder is called.
        if tests := executorch_tests(os.path.dirname(file.real_path)):
            names.append(_TESTS_PACKAGE + names[0][len(PurePath(tests).parts) :])
        return names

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


def _stem(path: str) -> str:
    folder, _, name = path.rpartition(os.sep)
    stem = name.rpartition(".")[0] or name
    return os.path.basename(folder) if stem == "__init__" else stem


def reachable(start: Iterable[File], next_to: Callable[[File], Iterable[File]]) -> set[File]:
    found: set[File] = set()
    pending = list(start)
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += next_to(file)
    return found
