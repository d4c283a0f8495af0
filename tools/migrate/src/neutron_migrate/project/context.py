"""What a file's place on the disk means for its migration."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from neutron_migrate.model import api
from neutron_migrate.model.options import Options

_OLD_FILE = f"{api.PIPELINE_BASENAME}.py"


def options_at(path: str, options: Options) -> Options:
    file = Path(path).resolve()
    if options.makes_edits:
        # A check has no use for the layout, nor for the parsers of settings files.
        from neutron_migrate.project.settings import line_lengths

        lengths = line_lengths(file.parent)
        options = replace(options, line_length=lengths.formatter, line_limit=lengths.flake8)
    is_in_tests = executorch_tests(str(file.parent)) is not None
    is_in_backend = not is_in_tests and file.suffix == ".py" and any(map(_is_backend, file.parents))
    return replace(
        options,
        is_package_init=file.stem == "__init__",
        is_old_module=file.name == _OLD_FILE,
        is_in_executorch_tests=is_in_tests,
        is_in_executorch_backend=is_in_backend,
    )


@cache
def executorch_tests(folder: str) -> str | None:
    """The folder, at or above this one, that holds the old module."""
    if os.path.exists(os.path.join(folder, _OLD_FILE)):
        return folder
    parent = os.path.dirname(folder)
    return None if parent == folder else executorch_tests(parent)


def _is_backend(folder: Path) -> bool:
    return folder.name == "nxp" and (folder / "tests" / _OLD_FILE).exists()
