"""A whole project's path. Nothing is written until every file has been heard."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.model.traits import Traits
from neutron_migrate.project.context import options_at
from neutron_migrate.project.formatter import tidied
from neutron_migrate.project.index import Index
from neutron_migrate.project.jobs import Job, Outcome, run_jobs
from neutron_migrate.project.survey import File

Progress = Callable[[str], None]
_Plans = Mapping[File, Options]
_Traits = Mapping[File, Traits]


def migrate_project(
    files: Sequence[File],
    load_others: Callable[[], Sequence[File]],
    options: Options,
    progress: Progress,
) -> dict[File, Outcome]:
    """`load_others` gives the project's other files, which are read but never changed.

    Each file is first migrated as if it were alone, which for most is the end of it. Those that
    other files turn out to depend on are migrated again, with that knowledge.
    """
    given = {file: options_at(file.path, options) for file in files if file.is_relevant}
    outcomes = _run(given, progress)
    if not any(
        o.findings.has_changes or o.findings.traits.spies_on_quantization for o in outcomes.values()
    ):
        return outcomes

    others = load_others()
    index = Index([*files, *others])
    read_only = replace(options, is_read_only=True)
    onlookers = _run({f: options_at(f.path, read_only) for f in others if f.is_relevant}, progress)
    # What other files import and mock decides what stays, which decides what is held back.
    for learn in (_with_borrowings, _with_holds):
        traits = {file: outcome.findings.traits for file, outcome in (outcomes | onlookers).items()}
        known = learn(given, traits, index)
        outcomes |= _run({file: new for file, new in known.items() if new != given[file]}, progress)
        given = known
    migrated = {file: outcome.new for file, outcome in outcomes.items() if outcome.new}
    final = tidied(migrated) if migrated else {}
    return outcomes | {file: replace(outcomes[file], new=new) for file, new in final.items()}


def _run(given: _Plans, progress: Progress) -> dict[File, Outcome]:
    jobs = [Job(file.path, file.data, options, file.kind) for file, options in given.items()]
    outcomes = {}
    with closing(run_jobs(jobs)) as results:
        for file, outcome in zip(given, results, strict=True):
            outcomes[file] = outcome
            progress(f"Migrating {len(outcomes)}/{len(jobs)}")
    return outcomes


def _with_borrowings(given: _Plans, traits: _Traits, index: Index) -> dict[File, Options]:
    imported, patched = index.borrowings({file: traits[file].binds for file in given})
    mocked = frozenset().union(*(each.mocks for each in traits.values()))
    has_spy = any(traits[file].spies_on_quantization for file in given)
    exports = has_spy and any(index.containing([*api.SUCCESSORS, api.RECIPES]))
    return {
        file: replace(
            options,
            imported_elsewhere=traits[file].binds & imported[file],
            patched_elsewhere=traits[file].binds & patched[file],
            mocked_elsewhere=traits[file].uses & mocked,
            exports_elsewhere=exports and traits[file].spies_on_quantization,
        )
        for file, options in given.items()
    }


def _with_holds(given: _Plans, traits: _Traits, index: Index) -> dict[File, Options]:
    def because(file: File, reason: str) -> str:
        return f"{file.path}{'' if file in given else ', which is not part of this run,'} {reason}"

    users = [file for file, each in traits.items() if each.uses_their_recipes]
    keeping = {
        f: because(f, why) for f, each in traits.items() if (why := each.keeps_their_recipes)
    }
    recipes_held = index.spread(keeping, users)
    movers = [file for file in given if traits[file].moves_specs]
    staying = {file: why for file, why in (keeping | recipes_held).items() if file in users}
    recipes_held = index.spread(staying, movers) | recipes_held
    keeping = {f: because(f, why) for f, each in traits.items() if (why := each.keeps_specs)}
    specs_held = index.spread(keeping, movers)
    return {
        file: replace(options, specs_held=specs_held.get(file), recipes_held=recipes_held.get(file))
        for file, options in given.items()
    }
