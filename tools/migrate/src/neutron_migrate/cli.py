"""The neutron-migrate command."""

import argparse
import os
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing

from pathspec import GitIgnoreSpec

from neutron_migrate import __version__
from neutron_migrate.flags import add_migration_arguments
from neutron_migrate.model.diagnostics import FileError
from neutron_migrate.project.borrowers import Borrowers
from neutron_migrate.project.context import options_for
from neutron_migrate.project.discovery import discover
from neutron_migrate.project.files import read_file, read_stream, replace_file
from neutron_migrate.project.jobs import Job, Outcome, mentions_old_api, run_job, run_jobs
from neutron_migrate.project.report import Report, unified_diff

_INTERRUPTED = 130
_CLEAR_LINE = "\r\x1b[K"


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
        arguments.exclude = GitIgnoreSpec.from_lines(arguments.exclude)
    except ValueError as error:
        parser.error(f"--exclude: {error}")
    return arguments


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


def _record(job: Job, outcome: Outcome, arguments: argparse.Namespace, report: Report) -> None:
    report.add(outcome)
    if arguments.diff and outcome.new is not None:
        report.diffs[job.path] = unified_diff(job.path, job.data, outcome.new)


def _migrate_standard_input(arguments: argparse.Namespace, report: Report) -> None:
    name = arguments.stdin_filename
    report.scanned = 1
    try:
        data = read_stream(sys.stdin.buffer, name)
    except FileError as error:
        report.add(Outcome.failure(name, error.diagnostic))
        return
    job = Job(name, data, options_for(name, arguments.to, arguments.from_version, Borrowers()))
    outcome = run_job(job) if mentions_old_api(data) else Outcome(name)
    _record(job, outcome, arguments, report)
    if report.writes:
        # Also after a failure: an editor replaces its buffer with this.
        sys.stdout.buffer.write(data if outcome.new is None else outcome.new)


def _scan(arguments: argparse.Namespace, report: Report) -> list[Job]:
    paths = discover(arguments.paths, arguments.exclude)
    borrowers = Borrowers()
    relevant = {}
    for path in paths:
        if report.scanned % 500 == 0:
            _show_progress(f"Scanning {report.scanned}/{len(paths)}")
        report.scanned += 1
        try:
            data = read_file(path)
        except FileError as error:
            report.add(Outcome.failure(path, error.diagnostic))
            continue
        borrowers.read(path, data)
        if mentions_old_api(data):
            relevant[path] = data
    return [
        Job(path, data, options_for(path, arguments.to, arguments.from_version, borrowers))
        for path, data in relevant.items()
    ]


def _migrate_paths(arguments: argparse.Namespace, report: Report) -> None:
    jobs = _scan(arguments, report)
    with closing(run_jobs(jobs)) as outcomes:
        for number, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True), 1):
            _show_progress(f"Migrating {number}/{len(jobs)}")
            if report.writes and outcome.new is not None:
                try:
                    replace_file(job.path, job.data, outcome.new)
                except FileError as error:
                    outcome = Outcome.failure(job.path, error.diagnostic)
            _record(job, outcome, arguments, report)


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
    report = Report(writes=not (arguments.check or arguments.diff))
    migrate = _migrate_standard_input if arguments.paths == ["-"] else _migrate_paths
    status = None
    try:
        try:
            migrate(arguments, report)
        except (KeyboardInterrupt, BrokenExecutor) as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            status = _INTERRUPTED if is_interrupt else 2
            cause = "Interrupted" if is_interrupt else "A worker process died"
            _show_progress("")
            print(f"{cause}. Each file is either migrated or untouched.", file=sys.stderr)
        _show_progress("")
        _print_report(arguments, report)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status or report.exit_status
