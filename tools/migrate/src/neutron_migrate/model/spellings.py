"""How text names an old module."""

import re
from dataclasses import dataclass
from functools import cached_property

from neutron_migrate.model import api
from neutron_migrate.model.options import Options


@dataclass(frozen=True)
class Spelling:
    module: str
    word: str
    """The end of the module's name that tells it from others."""

    @cached_property
    def anywhere(self) -> re.Pattern[str]:
        return re.compile(rf"{re.escape(self.word)}\b")

    @cached_property
    def in_code(self) -> re.Pattern[str]:
        """Imported, run with -m, or the value of a setting."""
        word, module = re.escape(self.word), re.escape(self.module)
        return re.compile(
            rf"\bfrom +[\w.]*{word}[\w.]* +import\b"
            rf"|\bimport[ (]+(?:[\w.]+(?: as \w+)?, *)*[\w.]*{word}\b"
            rf"""|(?:-m +|["']|[:=] *){module}\b"""
        )

    @property
    def note(self) -> str:
        return f"the text mentions `{self.word}`"


_PIPELINE = Spelling(api.PIPELINE, api.PIPELINE_BASENAME)
_THEIR_RECIPES = Spelling(api.THEIR_RECIPES, "nxp.recipes")


def spellings(options: Options) -> tuple[Spelling, ...]:
    """Of the modules that this run moves away from."""
    return (_PIPELINE, _THEIR_RECIPES) if options.from_their_recipes else (_PIPELINE,)
