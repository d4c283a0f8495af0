"""Migrates the bytes of one file, or of many on all cores."""

import gc
import os
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module

from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Diagnostic, FileError, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.project.discovery import kind_of
from neutron_migrate.text.encoding import Decoded, searchable

# Below this, starting processes costs more than it saves.
_BYTES_FOR_EACH_WORKER = 200_000


@dataclass(frozen=True)
class Job:
    path: str
    data: bytes
    options: Options


@dataclass(frozen=True)
class Outcome:
    path: str
    findings: Findings = field(default_factory=Findings)
    new: bytes | None = None
    """None if the file stays as it is."""

    @classmethod
    def failure(cls, path: str, diagnostic: Diagnostic) -> "Outcome":
        return cls(path, Findings([diagnostic]))


def mentions_old_api(data: bytes) -> bool:
    data = searchable(data)
    return api.PIPELINE_BASENAME.encode() in data or api.LEGACY.encode() in data


def run_job(job: Job) -> Outcome:
    kind = kind_of(job.path)
    # Loading libcst takes longer than scanning thousands of files, so it waits until here.
    document = import_module(f"neutron_migrate.documents.{kind}")
    # The collector would rescan a growing tree that holds no garbage: a third of the time.
    gc.disable()
    try:
        decoded = Decoded.read(job.data, is_python=kind == "python")
        text, findings = document.migrate(decoded.text, job.options)
        return Outcome(job.path, findings, None if text == decoded.text else decoded.encode(text))
    except FileError as error:
        return Outcome.failure(job.path, error.diagnostic)
    except Exception as error:  # A bug that one file meets must not stop the others.
        return Outcome.failure(job.path, Diagnostic(Code.INTERNAL_ERROR, repr(error)))
    finally:
        gc.enable()


def run_jobs(jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
    """The outcomes, in the order of the jobs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    size = sum(len(job.data) for job in jobs)
    workers = min(cores or 1, len(jobs), size // _BYTES_FOR_EACH_WORKER)
    if workers < 2:
        yield from map(run_job, jobs)
        return
    import_module("neutron_migrate.rewrite.module")  # Once, for all forked workers.
    ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(workers, initializer=signal.signal, initargs=ignore_interrupts)
    try:
        yield from pool.map(run_job, jobs)
    finally:
        pool.shutdown(cancel_futures=True)
