"""The flags that the command and the libcst codemod share."""

import argparse

from neutron_migrate.model import api
from neutron_migrate.model.options import Options


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def add_migration_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        choices=("recipes", "legacy"),
        default="recipes",
        help="rewrite calls to recipes (the default), or only swap the imports for neutron_legacy",
    )
    parser.add_argument(
        "--from-version",
        type=_release,
        choices=api.RELEASES,
        metavar="X.Y",
        help=f"the ExecuTorch release that the code was written for: {', '.join(api.RELEASES)}",
    )
    parser.add_argument(
        "--from",
        dest="source",
        choices=("executorch-recipes",),
        help="also move code from ExecuTorch 1.6's own Neutron recipes",
    )
    parser.add_argument(
        "--keep-old-bytes",
        action="store_true",
        help="write keep_old_bytes=True into each config, so that no program is repaired",
    )


def options_from(
    to: str, from_version: str | None, source: str | None, keep_old_bytes: bool
) -> Options:
    if source and to == "legacy":
        raise ValueError(f"--from {source} moves code to recipes, so it excludes --to legacy")
    return Options(
        to="legacy" if to == "legacy" else "recipes",
        from_version=from_version,
        from_their_recipes=source is not None,
        keep_old_bytes=keep_old_bytes,
    )
