"""What the codemod tells a person: each code with its remedy."""

from dataclasses import dataclass, field
from enum import Enum

from neutron_migrate.model.traits import Traits


class Code(Enum):
    RANDOM_CALIBRATION = (
        "NM001",
        "Accuracy will be poor; replace random_calibration with real samples as calibration_data.",
    )
    WOULD_CHANGE = "NM002", "Run neutron-migrate without --check or --diff."
    BYTES_MAY_CHANGE = (
        "NM003",
        "To keep them, migrate with --keep-old-bytes, which writes keep_old_bytes=True.",
    )
    THEIR_RECIPES = "NM004", "To move to neutron_recipes, run with --from executorch-recipes."
    SPEC_IS_READ = "NM005", "Check each one's shapes, types and layouts against the example inputs."
    HAND_WRITTEN_FLOW = (
        "NM006",
        "The names are in neutron_recipes. The bytes may change, so nothing was rewritten.",
    )
    OLD_DEFINITION = "NM007", "Import it from neutron_legacy, run again, and delete this one."
    PROSE_MENTION = "NM008", "Reword it if it is out of date."
    OTHER_KIND = "NM009", "Only Python, notebooks, Markdown and reStructuredText are rewritten."

    UNPACKED_ARGUMENTS = "NM101", "Spell the arguments out and run again."
    FUNCTION_AS_VALUE = "NM102", "Call it directly, in a def or a lambda, and run again."
    RE_EXPORT = "NM103", "Move its users to neutron_recipes, then delete the import."
    AMBIGUOUS_NAME = "NM104", "Bind the name once, with a plain import, and run again."
    EVALUATION_ORDER = "NM105", "Assign the arguments to variables first and run again."
    UNEDITABLE_USE = "NM106", "Move the use to a plain statement and run again."

    MOCK = "NM201", "Check the exported program instead, or use a NeutronRecipeConfig hook."
    INTERNAL_NAME = "NM202", "Import what you need by name, from the module that defines it."
    OLDER_ORDER = "NM203", "Run again with --from-version, or pass today's keywords."
    REMOVED_PARAMETER = "NM204", "Delete the argument if today's behaviour will do, and run again."
    INVALID_CALL = "NM205", "Fix the call, or check --from-version, and run again."
    UNFOLLOWED_MENTION = "NM206", "Make it plain Python and run again, or migrate it by hand."
    SPEC_HELD_BACK = "NM207", "Migrate what still passes specs to ExecuTorch, and run again."
    EXECUTORCH_ITSELF = "NM208", "Leave it out with --exclude."
    RECIPES_DIFFER = "NM209", "Change that, and run again."
    RECIPES_HELD_BACK = "NM210", "Deal with that place, and run again."
    OUTSIDE_PROJECT = "NM211", "To migrate that file, give its real path."

    UNREADABLE = "NM901", "Fix the file, or leave it out with --exclude."
    SYNTAX = "NM902", "Fix the file, or run neutron-migrate on a Python that can parse it."
    TOO_LARGE = "NM903", "Split the file, or leave it out with --exclude."
    UNWRITABLE = "NM904", "The file is untouched; remove the cause and run again."
    INTERNAL_ERROR = "NM905", "The file is untouched; please report this as a bug."

    def __init__(self, label: str, remedy: str) -> None:
        self.label = label
        self.remedy = remedy

    @property
    def is_note(self) -> bool:
        """A note leaves the exit status alone."""
        return self.label.startswith("NM0") and self is not Code.WOULD_CHANGE

    @property
    def is_failure(self) -> bool:
        return self.label.startswith("NM9")


@dataclass(frozen=True)
class Diagnostic:
    """Lines, columns and cells count from 1, in the file as it was read."""

    code: Code
    message: str
    line: int = 1
    column: int = 1
    cell: int | None = None


class Refusal(Exception):
    """One use of the old API cannot be rewritten."""

    def __init__(self, code: Code, message: str) -> None:
        self.code = code
        self.message = message


class FileError(Exception):
    """A whole file cannot be handled."""

    def __init__(self, code: Code, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(code, message, line, column)


@dataclass
class Findings:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    traits: Traits = field(default_factory=Traits)
    has_changes: bool = False
    is_skipped: bool = False
    stays_with_their_recipes: bool = False
    configs_moved: int = 0
    calls_found: int = 0
    calls_rewritten: int = 0
    random_calibrations: int = 0
    opted_out: int = 0
