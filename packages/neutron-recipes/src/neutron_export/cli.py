"""The entry point of `neutron-export`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from neutron_export.arguments import parse_arguments
from neutron_export.command import run_command
from neutron_export.console import Console
from neutron_export.settings.paths import working_in


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    console = Console(verbose=arguments.verbose)
    console.stage("Importing PyTorch and ExecuTorch")
    if not arguments.working_directory.samefile(Path.cwd()):
        # A module that a flag names is still found from where the flag was typed.
        sys.path.append(str(Path.cwd()))
    with working_in(arguments.working_directory):
        return run_command("neutron_export.run", arguments, console)
