"""The entry point of `neutron-inspect`, and its arguments. It imports no torch."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from neutron_export import values
from neutron_export.arguments import DATA_OPTIONS, add_data_flags, add_general_flags, flag_of
from neutron_export.board_flags import add_board_flags, board_conflicts, firmware_paths
from neutron_export.command import EXIT_STATUSES, run_command
from neutron_export.console import Console
from neutron_export.method_flags import StartMethod, by_method, method_problems
from neutron_export.overwriting import overwriting_problems
from neutron_export.settings.parser import SettingsParser

_NAME = "neutron-inspect"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    console = Console(verbose=arguments.verbose, name=_NAME)
    return run_command("neutron_export.inspector.run", arguments, console)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    try:
        defaults = vars(parser.parse_intermixed_args(argv))
        arguments = argparse.Namespace(
            **defaults | parser.given.shared, methods=parser.given.methods
        )
        data = [each.samples for each in by_method(arguments).values() if each.samples]
        for problem in (
            *board_conflicts(arguments),
            *method_problems(arguments, _conflicts),
            *overwriting_problems(firmware_paths(arguments), arguments.programs, data),
        ):
            parser.error(problem)
    except (OSError, RuntimeError) as error:
        parser.error(str(error))
    return arguments


def _parser() -> SettingsParser:
    parser = SettingsParser(
        per_method={"samples", *DATA_OPTIONS},
        prog=_NAME,
        usage="%(prog)s PROGRAM.pte [OTHER.pte] [options]",
        description="Describe a saved ExecuTorch program: its methods, inputs and outputs, "
        "partitions, kernels and memory. With two, show what changed from the first to the second.",
        epilog=EXIT_STATUSES,
        allow_abbrev=False,
    )
    add_general_flags(parser)
    add = parser.add_argument
    add(
        "programs",
        metavar="PROGRAM.pte",
        type=values.existing_file,
        nargs="+",
        saved=False,
        help="one program, or two; the checks and --firmware are for the last",
    )
    add("--json", action="store_true", saved=False, help="print JSON")
    add_board_flags(parser)
    add = parser.add_argument_group("the self-test").add_argument
    add(
        "--samples",
        metavar="PATH",
        type=values.existing_path,
        help="real samples, as the float model takes them; not for a board program",
    )
    add(
        "--method",
        metavar="NAME",
        action=StartMethod,
        help="the flags for samples that follow are for this method alone",
    )
    add_data_flags(parser, "reading --samples")
    return parser


def _conflicts(arguments: argparse.Namespace) -> Iterator[str]:
    programs: list[Path] = arguments.programs
    if len(programs) > 2:
        yield f"it takes one program or two, not {len(programs)}"
    if "model" in arguments:
        yield "--method takes only a name"
    if arguments.samples and not arguments.firmware:
        yield "--samples needs --firmware"
    for field in DATA_OPTIONS:
        if getattr(arguments, field) is not None and not arguments.samples:
            yield f"{flag_of(field)} says how to read --samples: pass that too"
