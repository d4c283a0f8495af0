"""The neutron-migrate command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from neutron_migrate import __version__
from neutron_migrate.documents.kinds import kind_by_name
from neutron_migrate.flags import add_migration_arguments, options_from
from neutron_migrate.model.diagnostics import Code, Diagnostic, FileError
from neutron_migrate.project.discovery import Found, discover, read_patterns
from neutron_migrate.project.files import read_stream, replace_file
from neutron_migrate.project.jobs import Outcome, WorkerDied
from neutron_migrate.project.report import Report, unified_diff
from neutron_migrate.project.run import migrate_project
from neutron_migrate.project.signals import stopping_cleanly
from neutron_migrate.project.survey import File, load, load_others

_KILLED_BY_SIGNAL = 128
_CLEAR_LINE = "\r\x1b[K"
_OTHER_KIND = Diagnostic(Code.OTHER_KIND, "this file was only searched for the old module's name")


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="neutron-migrate",
        description="Rewrite calls of ExecuTorch's NXP test pipeline to Neutron export recipes.",
        epilog="Exit status: 0, nothing is left to do; 1, work remains; "
        "2, a file could not be handled, or the call was wrong.",
    )
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a folder, or - for standard input"
    )
    add_migration_arguments(parser)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; list what would change"
    )
    parser.add_argument("--diff", action="store_true", help="write nothing; show the changes")
    parser.add_argument(
        "--format", choices=("text", "json", "github"), default="text", help="of the report"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out paths that match this .gitignore pattern; may be repeated",
    )
    parser.add_argument(
        "--stdin-filename",
        default="-",
        metavar="NAME",
        help="the name of the file on standard input, which gives its kind and settings",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    arguments = parser.parse_args(argv)
    if "-" in arguments.paths and len(arguments.paths) > 1:
        parser.error("- cannot be combined with other paths")
    for path in arguments.paths:
        if path != "-" and not os.path.lexists(path):
            parser.error(f"no such file or folder: {path}")
    try:
        arguments.exclude = read_patterns(arguments.exclude)
    except ValueError as error:
        parser.error(f"--exclude: {error}")
    try:
        options = options_from(
            arguments.to, arguments.from_version, arguments.source, arguments.keep_old_bytes
        )
    except ValueError as error:
        parser.error(str(error))
    arguments.options = replace(options, makes_edits=arguments.diff or not arguments.check)
    return arguments


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


def _migrate_standard_input(arguments: argparse.Namespace, report: Report) -> None:
    name, options = arguments.stdin_filename, arguments.options
    report.scanned = 1
    try:
        data = read_stream(sys.stdin.buffer, name)
    except FileError as error:
        report.add(Outcome.failure(name, error.diagnostic))
        return
    file = File.of(name, os.path.realpath(name), kind_by_name(name) or "python", data, options)
    project = [] if name == "-" else [name]
    others = partial(
        load_others, project, arguments.exclude, Found({file.real_path: name}), options
    )
    outcome = migrate_project([file], others, options, _show_progress).get(file, Outcome(name))
    _record(file, outcome, arguments, report)
    if report.writes:
        # Also after a failure: an editor replaces its buffer with this.
        sys.stdout.buffer.write(data if outcome.new is None else outcome.new)


def _migrate_paths(arguments: argparse.Namespace, report: Report) -> None:
    found = discover(arguments.paths, arguments.exclude)
    files = _scan(found.paths, arguments, report)
    others = partial(load_others, arguments.paths, arguments.exclude, found, arguments.options)
    outcomes = migrate_project(files, others, arguments.options, _show_progress, found.outside)
    for file, outcome in outcomes.items():
        if report.writes and outcome.new is not None:
            try:
                replace_file(file.path, file.data, outcome.new)
            except FileError as error:
                outcome = Outcome.failure(file.path, error.diagnostic)
        _record(file, outcome, arguments, report)


def _scan(paths: dict[str, str], arguments: argparse.Namespace, report: Report) -> list[File]:
    named = {os.path.realpath(path) for path in arguments.paths}
    files = []
    for number, (real_path, path) in enumerate(paths.items()):
        if number % 500 == 0:
            _show_progress(f"Scanning {number}/{len(paths)}")
        try:
            file = load(path, real_path, arguments.options, is_named=real_path in named)
        except FileError as error:
            report.scanned += 1
            report.add(Outcome.failure(path, error.diagnostic))
            continue
        if file:
            report.scanned += 1
            files.append(file)
        if real_path in named and (file is None or file.kind == "plain"):
            report.notes.append((path, _OTHER_KIND))
    return files


def _record(file: File, outcome: Outcome, arguments: argparse.Namespace, report: Report) -> None:
    report.add(outcome)
    if arguments.diff and outcome.new is not None:
        report.diffs[file.path] = unified_diff(file.path, file.data, outcome.new)


def _print_report(arguments: argparse.Namespace, report: Report) -> None:
    shows_diff = arguments.diff and arguments.format != "json"
    if shows_diff:
        sys.stdout.buffer.write(b"".join(report.diffs.values()))
    sys.stdout.flush()
    stdout_holds_code = shows_diff or (arguments.paths == ["-"] and report.writes)
    stream = sys.stderr if stdout_holds_code else sys.stdout
    lines = {"text": report.as_text, "json": report.as_json, "github": report.as_github}
    for line in lines[arguments.format]():
        stream.buffer.write(f"{line}\n".encode(stream.encoding, "backslashreplace"))
    stream.flush()
    if arguments.format != "json":
        print(*report.summary(), sep="\n", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(argv)
    report = Report(not (arguments.check or arguments.diff), arguments.keep_old_bytes)
    migrate = _migrate_standard_input if arguments.paths == ["-"] else _migrate_paths
    status = None
    try:
        try:
            with stopping_cleanly():
                migrate(arguments, report)
        except (KeyboardInterrupt, WorkerDied) as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            status = (
                _KILLED_BY_SIGNAL + getattr(error, "number", signal.SIGINT) if is_interrupt else 2
            )
            cause = "Interrupted" if is_interrupt else "A worker process died"
            _show_progress("")
            print(f"{cause}. Each file is either migrated or untouched.", file=sys.stderr)
        _show_progress("")
        _print_report(arguments, report)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status or report.exit_status
