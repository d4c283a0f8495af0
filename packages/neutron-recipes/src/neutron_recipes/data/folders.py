"""Sorts a folder's files into samples, labels and the rest."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from neutron_recipes.data import kinds
from neutron_recipes.data.formats import label_files, raw
from neutron_recipes.data.names import (
    Role,
    composed,
    is_grouping_folder,
    is_never_a_sample,
    is_numbered,
    labels_for,
    role_of,
)
from neutron_recipes.data.reading import Reading, listed, naming_failures
from neutron_recipes.errors import CalibrationError

logger = logging.getLogger(__name__)

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "__pycache__"}
_NOTE_NAMES = {"readme", "license", "licence", "copying", "notice", "citation", "changelog"}
_NOTE_ENDINGS = (".md", ".rst", ".py", ".ipynb", ".sh", ".pdf", ".docx", ".html", ".htm")
# A `preprocess` function may well read these.
_TEXT_ENDINGS = (".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".ini", ".log")
_INDEX_NAMES = {"metadata", "meta", "manifest", "index"}


class Group(NamedTuple):
    """Files that together have all of the model's inputs, and where their labels may be."""

    files: tuple[Path, ...]
    label_file: Path | None = None
    class_name: str | None = None


def find_groups(folder: Path, reading: Reading) -> list[Group]:
    """Also notes the folder's classes, and what it skips, in `reading`."""
    classes: set[str] = set()
    groups = list(_walk(folder, Group(()), classes, reading))
    if len(reading.form.specs) == 1:
        groups = _with_tables_as_labels(groups, reading)
    if len(classes) > 1 and all(group.class_name for group in groups):
        reading.classes = tuple(sorted(classes))
    return groups


def _with_tables_as_labels(groups: list[Group], reading: Reading) -> list[Group]:
    """Among images or recordings, a table such as `train.csv` describes them."""
    tables, media = [], []
    for group in groups:
        if group.files[0].suffix.lower() in (".csv", ".tsv"):
            tables.append(group.files[0])
        elif _is_folder_or_media(group.files[0]):
            media.append(group)
        else:
            return groups
    if not tables or len(tables) > len(media):
        return groups
    reading.skipped += [table.name for table in tables]
    is_above_all = all(group.files[0].is_relative_to(tables[0].parent) for group in media)
    has_classes = len({group.class_name for group in media}) > 1
    if len(tables) > 1 or has_classes or not is_above_all:
        return media
    return [group._replace(label_file=group.label_file or tables[0]) for group in media]


def _walk(folder: Path, above: Group, classes: set[str], reading: Reading) -> Iterator[Group]:
    entries = _entries(folder, reading)
    side = _not_samples(entries, reading)
    reading.skipped += [entry.name for entry in entries if entry in side]
    sources = {
        each.stem: each for each in sorted(side) if each.suffix.lower() in label_files.ENDINGS
    }
    has_sample_folders = len(reading.form.specs) > 1 and not reading.options.preprocess
    entries = [entry for entry in entries if entry not in side]
    are_classes = not all(is_grouping_folder(each.name) for each in entries if each.is_dir())
    for entry in entries:
        partner = (
            labels_for(entry.stem, list(sources)) if reading.wants_labels and sources else None
        )
        label_file = sources.get(partner or "metadata", above.label_file)
        if not entry.is_dir():
            yield Group((entry,), label_file, above.class_name)
        elif has_sample_folders:
            yield _sample_folder(entry, label_file, reading)
        else:
            name = above.class_name or (composed(entry.name) if are_classes else None)
            classes.update(filter(None, [name]))
            yield from _walk(entry, Group((), label_file, name), classes, reading)


def _entries(folder: Path, reading: Reading) -> list[Path]:
    with naming_failures(folder):
        if folder.is_symlink() and folder.resolve() in map(Path.resolve, folder.absolute().parents):
            raise CalibrationError(f"{folder} is a link to a folder that holds it.")
        visible = [
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _LITTER
        ]
    # By name as text, like the old pipeline: the order of samples affects the ranges.
    visible.sort(key=lambda entry: (entry.stem + entry.suffix.lower(), entry.name))
    notes = {entry for entry in visible if _is_note(entry, reading)}
    reading.skipped += [entry.name for entry in visible if entry in notes]
    return [entry for entry in visible if entry not in notes]


def _is_note(entry: Path, reading: Reading) -> bool:
    ending = entry.suffix.lower()
    is_text = ending in _TEXT_ENDINGS
    is_note = (
        ending in _NOTE_ENDINGS
        or (is_text and not reading.options.preprocess)
        or (entry.stem.lower() in _NOTE_NAMES and (is_text or not ending))
    )
    return is_note and not entry.is_dir()


def _not_samples(entries: list[Path], reading: Reading) -> set[Path]:
    """The targets and statistics among a folder's entries, unless it holds nothing else."""
    named = {
        entry
        for entry in entries
        if is_never_a_sample(entry.stem) or entry.stem.lower() in _INDEX_NAMES
    }
    others = [entry for entry in entries if entry not in named] if named else []
    stems = {entry.stem.lower() for entry in others}
    # "mask" may be a class, or a word in a photo's name, unless "images" stands beside it.
    media = [entry for entry in others if _is_folder_or_media(entry)]
    has_inputs = bool(media) and all(role_of(entry.stem) is Role.INPUT for entry in media)

    def is_side_entry(entry: Path) -> bool:
        if not others or (entry.stem.lower() == "y" and "z" in stems):
            return False
        if _is_folder_or_media(entry):
            is_twin = re.sub(r"[-_ .][a-z]+$", "", entry.stem.lower()) in stems and entry.is_file()
            return (has_inputs or is_twin) and role_of(entry.stem) is Role.TARGET
        if entry.suffix.lower() in raw.ENDINGS and entry.is_file():
            # The old pipeline took every raw file, whatever its name.
            return entry.stat().st_size != raw.size_of(reading.form.specs[0])
        return True

    side = set(filter(is_side_entry, named))
    numbered = sorted(entry for entry in side if is_numbered(entry.stem))
    if numbered and not any(role_of(entry.stem) is Role.INPUT for entry in others):
        reading.warn_once(
            "targets",
            f"Not taken as samples, because they are named like targets or statistics: "
            f"{listed(numbered)}. Rename them if they are samples.",
        )
    return side


def _is_folder_or_media(entry: Path) -> bool:
    return entry.suffix.lower() in (*kinds.IMAGE.endings, *kinds.AUDIO.endings) or entry.is_dir()


def _sample_folder(folder: Path, label_file: Path | None, reading: Reading) -> Group:
    """A file named like a parameter goes to it. The others fill the other inputs in order."""
    files, count = _entries(folder, reading), len(reading.form.specs)
    if len(files) < count:
        raise CalibrationError(
            f"{folder} has {len(files)} files, too few for the model's {count} inputs."
        )
    by_stem = {file.stem.casefold(): file for file in files}
    matched = [by_stem.pop(name.casefold(), None) for name in reading.form.names] or [None] * count
    free = [file for file in files if file not in matched]
    spare = len(free) - matched.count(None)
    targets = [file for file in free if is_never_a_sample(file.stem)]
    # `y.bin` is an input for as long as the model needs it.
    targets = sorted(targets, key=lambda file: len(file.stem) == 1)[:spare]
    free = [file for file in free if file not in targets]
    taken = tuple(file or free.pop(0) for file in matched)
    labels = [
        file
        for file in targets
        if role_of(file.stem) is Role.TARGET and file.suffix.lower() in label_files.ENDINGS
    ]
    if unused := [file.name for file in (*free, *targets) if file not in labels]:
        logger.warning(
            "%s has more files than the model has inputs; not used: %s.", folder, ", ".join(unused)
        )
    return Group(taken, labels[0] if labels else label_file)
