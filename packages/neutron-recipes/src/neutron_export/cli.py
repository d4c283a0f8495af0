"""The entry point of `neutron-export`."""

import os
import sys
from collections.abc import Sequence

from neutron_export.arguments import parse_arguments
from neutron_export.command import run_command
from neutron_export.console import Console


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    console = Console(verbose=arguments.verbose)
    console.stage("Importing PyTorch and ExecuTorch")
    start = os.getcwd()
    if arguments.working_directory.samefile(start):
        return run_command("neutron_export.run", arguments, console)
    # A module that a flag names is still found from where the flag was typed.
    sys.path.append(start)
    # The user's code opens its own files from there, and the program holds `intermediates_dir` as
    # it was typed. So the same bytes take the same directory.
    os.chdir(arguments.working_directory)
    try:
        return run_command("neutron_export.run", arguments, console)
    finally:
        os.chdir(start)
