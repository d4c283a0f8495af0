"""The flags that the command and the libcst codemod share."""

import argparse

from neutron_migrate.model import api


def add_migration_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        choices=("recipes", "legacy"),
        default="recipes",
        help="rewrite calls to recipes (the default), or only swap the imports for neutron_legacy",
    )
    parser.add_argument(
        "--from-version",
        type=lambda version: ".".join(version.split(".")[:2]),
        choices=api.RELEASES,
        metavar="X.Y",
        help=f"the ExecuTorch release that the code was written for: {', '.join(api.RELEASES)}",
    )
