"""A star import, like `exec` or `%run`, lets the names of one file shadow those of another."""

import re
import sys
from collections.abc import Set
from functools import cache, cached_property

from neutron_migrate.model import api
from neutron_migrate.project.index import Index, reachable
from neutron_migrate.project.links import Links, defines, is_old_api
from neutron_migrate.project.survey import File

_STAR = re.compile(rb"import[ \t\\\r\n]*\*")
_RUNS_A_FILE = ("exec(", "run_line_magic")
# With the aliases that a migration may choose for them.
_NEW_NAME = re.compile(rf"\b(?:neutron_|Recipe)?(?:{'|'.join(sorted(api.NEW_NAMES))})\d*\b")
_WITHOUT_OUR_NAMES = {*sys.stdlib_module_names, "executorch", "numpy", "torch"}
_OURS = {api.LEGACY, api.RECIPES}


class Stars:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._namespace = cache(lambda file: reachable([file], index.starred_by))
        self._meanings = cache(self._other_meanings)

    def rebound(self, file: File, names: Set[str]) -> frozenset[str]:
        """Those of its old names that a star import of the file may give another meaning."""
        if not (names and _STAR.search(file.data)):
            return frozenset()
        others = self._namespace(file) - {file}
        sources = [self._index.links(f) for f in others if api.PIPELINE_BASENAME not in f.path]
        return frozenset(n for n in names for each in sources if _binds_otherwise(n, each))

    def names_taken(self, file: File) -> frozenset[str]:
        """The new names that would shadow, or be shadowed, if the file imported them."""
        sharing = self._namespace(file).union(*(s for s in self._namespaces if file in s))
        taken = frozenset().union(*map(self._meanings, sharing - {file}))
        # What a module outside the project holds is unknown, and these two are common words.
        return taken.union(api.SUCCESSORS.values() if any(map(self._is_open, sharing)) else ())

    def lends_unspelled_names(self, file: File) -> bool:
        """Whether another file may take a name from it that only its own stars can supply."""
        index = self._index
        spelled = {*re.findall(r"\w+", index.links(file).text), *api.LEGACY_NAMES}
        for user in index.importers(file):
            links = index.links(user)
            taken = {
                name
                for name, modules in links.names.items()
                if any(file in index.files_named(module) for module in modules)
            }
            for local, modules in links.modules.items():
                if any(file in index.files_named(module) for module in modules):
                    taken.update(re.findall(rf"\b{re.escape(local)}\.(\w+)", links.text))
            if file in index.starred_by(user) or taken - spelled:
                return True
        return False

    @cached_property
    def _namespaces(self) -> list[set[File]]:
        """For each file that takes in all names of others, the files whose names meet there."""
        runners = {file for file, _ in self._index.containing(_RUNS_A_FILE)}
        return [
            self._namespace(file)
            for file, data in self._index.texts()
            if file.kind != "python" or file in runners or _STAR.search(data)
        ]

    def _other_meanings(self, file: File) -> set[str]:
        links = self._index.links(file)
        return {
            name
            for name in _NEW_NAME.findall(links.text)
            if {module[0] for module in links.modules.get(name, ())} != {api.RECIPES}
            or defines(name, links)
        }

    def _is_open(self, file: File) -> bool:
        return any(
            module[0] not in _WITHOUT_OUR_NAMES | _OURS and not self._index.files_named(module)
            for module in filter(None, self._index.links(file).names.get("*", ()))
        )


def _binds_otherwise(name: str, links: Links) -> bool:
    return defines(name, links) or not all(map(is_old_api, links.modules.get(name, ())))
