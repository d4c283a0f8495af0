"""What a file's place in its project means for its migration."""

from pathlib import Path

from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.project.borrowers import Borrowers
from neutron_migrate.project.settings import configured_line_length


def options_for(path: str, to: str, from_version: str | None, borrowers: Borrowers) -> Options:
    folders = Path(path).resolve().parents
    return Options(
        to="legacy" if to == "legacy" else "recipes",
        from_version=from_version,
        line_length=configured_line_length(folders[0]),
        is_package_init=Path(path).stem == "__init__",
        is_in_executorch_tests=any((f / f"{api.PIPELINE_BASENAME}.py").exists() for f in folders),
        imported_elsewhere=borrowers.imported_from(path),
        patched_elsewhere=borrowers.patched_in(path),
    )
