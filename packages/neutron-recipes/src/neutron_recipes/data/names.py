"""What the name of an array, a file or a column says about its content."""

import enum
import functools
import re
import unicodedata
from collections.abc import Sequence

_INPUTS = {
    *("x", "input", "data", "sample", "feature", "image", "img", "pixel", "photo", "frame"),
    *("audio", "waveform", "signal", "window", "spectrogram", "mfcc"),
}
_LABELS = {"label", "lbl", "target"}
_CLASSES = {"class", "classe", "category", "categorie"}
_TARGETS = _LABELS | {"mask", "annotation", "truth", "groundtruth"}
_STATISTICS = {"mean", "std", "stddev", "stdev", "variance", "stat", "statistic"}
# These say so only as a whole name: `y` is a target, but `acc_y` is not.
_LONE_TARGETS = {"y", "gt", "output", "seg", "segmentation", "logit", "prediction", "pred"}
_LONE_STATISTICS = {"min", "max", "var", "mu", "sigma", "scale", "offset", "median", "avg"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "eval", "dev"}
_FILLERS = _SPLITS | {"calib", "calibration", "all", "value", "true"}
HOLES = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_ROLE_WORDS = _INPUTS | _TARGETS | _CLASSES | _LONE_TARGETS


class Role(enum.Enum):
    INPUT = enum.auto()
    TARGET = enum.auto()
    STATISTIC = enum.auto()
    UNKNOWN = enum.auto()


def composed(name: str) -> str:
    """macOS spells an accented letter as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Equal for all spellings of one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@functools.lru_cache(maxsize=256)
def words_of(name: str) -> tuple[str, ...]:
    """`trainImages_2` gives train, image and 2."""
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return tuple(re.sub(r"(?<=[^s])s$", "", part) for part in parts)


def meaning_of(name: str) -> frozenset[str]:
    """A name's words, without those that only tell the parts of a data set apart."""
    return frozenset(word for word in words_of(name) if word not in _FILLERS and not word.isdigit())


def role_of(name: str) -> Role:
    words = meaning_of(name)
    if not words or words & {"with", "without", "no", "and"}:
        return Role.UNKNOWN
    if words & _STATISTICS or (words - _INPUTS and words - _INPUTS <= _LONE_STATISTICS):
        return Role.STATISTIC
    if words & _TARGETS or words <= _LONE_TARGETS:
        return Role.TARGET
    # `class_ids` are labels, but `class_0` and `class_cat` hold a class's samples.
    if words & _CLASSES and words <= _CLASSES | {"id", "idx", "index", "name"}:
        return Role.UNKNOWN if is_numbered(name) else Role.TARGET
    return Role.INPUT if words <= _INPUTS else Role.UNKNOWN


def is_never_a_sample(name: str) -> bool:
    return role_of(name) in (Role.TARGET, Role.STATISTIC)


def is_numbered(name: str) -> bool:
    return name[-1:].isdigit()


def is_label_column(name: str) -> bool:
    """Stricter than for arrays: in a log, `y` and `target_speed` are measurements."""
    words = meaning_of(name) - {"id", "idx", "name", "index"}
    return bool(words) and words <= _LABELS | _CLASSES | {"activity", "gesture"}


def is_name_column(name: str) -> bool:
    naming = {"file", "filename", "fname", "path", "filepath", "name", "id", "image", "img"}
    return set() < set(words_of(name)) <= naming


def is_split(word: str) -> bool:
    return folded(word) in _SPLITS


def is_grouping_folder(name: str) -> bool:
    """Whether a folder is named for a part of a data set, like `train`, and not for a class."""
    return bool(words_of(name)) and set(words_of(name)) <= _SPLITS | {"image", "data", "audio"}


def labels_for(name: str, others: Sequence[str]) -> str | None:
    """The target that goes with an input, as `y_test` does with `x_test`."""
    targets = [each for each in others if role_of(each) is Role.TARGET and each != name]
    # `class_names` lists the classes, not each sample's.
    targets = [each for each in targets if "name" not in words_of(each)]
    partners = [each for each in targets if _part(each) == _part(name)]
    partners = partners or [each for each in targets if not _part(each) - {"id"}]
    return min(partners, key=lambda each: not meaning_of(each) & {"label", "y"}, default=None)


def _part(name: str) -> set[str]:
    return set(words_of(name)) - _ROLE_WORDS
