"""Migrates the bytes of one file, or of many on all cores."""

import gc
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from importlib import import_module

from neutron_migrate.documents.kinds import Kind, must_be_read
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Diagnostic, FileError, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.model.traits import Traits
from neutron_migrate.project.signals import leave_signals_to_parent
from neutron_migrate.text.encoding import Decoded, searchable

# Below this, starting processes costs more than it saves.
_BYTES_FOR_EACH_WORKER = 200_000


class WorkerDied(Exception):
    pass


@dataclass(frozen=True)
class Job:
    path: str
    data: bytes
    options: Options
    kind: Kind = "python"


@dataclass(frozen=True)
class Outcome:
    path: str
    findings: Findings = field(default_factory=Findings)
    new: bytes | None = None
    """None if the file stays as it is, or if no edits were asked for."""

    @classmethod
    def failure(cls, path: str, diagnostic: Diagnostic) -> "Outcome":
        return cls(path, Findings([diagnostic]))


def run_job(job: Job) -> Outcome:
    document = import_module(f"neutron_migrate.documents.{job.kind}")
    # The collector would rescan a growing tree that holds no garbage: a third of the time.
    gc.disable()
    try:
        decoded = Decoded.read(job.data, is_python=job.kind == "python")
        text, findings = document.migrate(decoded.text, job.options)
        return Outcome(job.path, findings, None if text == decoded.text else decoded.encode(text))
    except FileError as error:
        return _failure(job, error.diagnostic)
    except Exception as error:  # A bug that one file meets must not stop the others.
        return _failure(job, Diagnostic(Code.INTERNAL_ERROR, repr(error)))
    finally:
        gc.enable()


def _failure(job: Job, diagnostic: Diagnostic) -> Outcome:
    """The file stays as it is, so the others must assume the worst of it."""
    data = searchable(job.data)
    uses_recipes = api.THEIR_RECIPES.encode() in data
    traits = Traits(
        keeps_specs="cannot be read" if api.PIPELINE_BASENAME.encode() in data else None,
        uses_their_recipes=uses_recipes,
        keeps_their_recipes="cannot be read" if uses_recipes else None,
    )
    # A file that was only read for a note has not failed.
    matters = diagnostic.code is Code.INTERNAL_ERROR or must_be_read(job.data, job.options)
    return Outcome(job.path, Findings([diagnostic] if matters else [], traits))


def run_jobs(jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
    """The outcomes, in the order of the jobs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    size = sum(len(job.data) for job in jobs if job.kind != "plain")
    workers = min(cores or 1, len(jobs), size // _BYTES_FOR_EACH_WORKER)
    if workers < 2:
        yield from map(run_job, jobs)
        return
    # Loading this takes as long as checking several files.
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    if any(job.options.makes_edits and not job.options.is_read_only for job in jobs):
        import_module("neutron_migrate.rewrite.editing")  # Once, for all forked workers.
    pool = ProcessPoolExecutor(workers, initializer=leave_signals_to_parent)
    try:
        yield from pool.map(run_job, jobs)
    except BrokenExecutor as error:
        raise WorkerDied from error
    finally:
        pool.shutdown(cancel_futures=True)
