"""A whole project's path. Nothing is written until every file has been heard."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.model.traits import Traits
from neutron_migrate.project.context import options_at
from neutron_migrate.project.index import Index
from neutron_migrate.project.jobs import Job, Outcome, run_jobs
from neutron_migrate.project.stars import Stars
from neutron_migrate.project.survey import File, Project

Progress = Callable[[str], None]
_Plans = Mapping[File, Options]
_Traits = Mapping[File, Traits]


def migrate_project(
    files: Sequence[File],
    load_others: Callable[[], Project],
    options: Options,
    progress: Progress,
    outside: Container[str] = (),
) -> dict[File, Outcome]:
    """`load_others` gives the project's other files, which are read but never changed.

    `outside` has the real paths of those that only a link leads to, which never change either.

    Each file is first migrated as if it were alone, which for most is the end of it. Those that
    other files turn out to depend on are migrated again, with that knowledge.
    """
    given = {
        file: options_at(file.path, replace(options, is_linked_in=file.real_path in outside))
        for file in files
        if file.is_relevant
    }
    outcomes = _run(given, progress)
    if not any(
        o.findings.has_changes or o.findings.traits.spies_on_quantization for o in outcomes.values()
    ):
        return outcomes

    project = load_others()
    others, index = project.others, Index([*files, *project.others], project.links)
    read_only = replace(options, is_read_only=True)
    onlookers = _run({f: options_at(f.path, read_only) for f in others if f.is_relevant}, progress)
    # What other files import and mock decides what stays, which decides what is held back.
    for learn in (_with_borrowings, _with_holds):
        traits = {file: outcome.findings.traits for file, outcome in (outcomes | onlookers).items()}
        known = learn(given, traits, index)
        outcomes |= _run({file: new for file, new in known.items() if new != given[file]}, progress)
        given = known
    edited = {file: given[file] for file, outcome in outcomes.items() if outcome.new}
    if not edited:
        return outcomes
    outcomes |= _run(_with_names_taken(edited, Stars(index)), progress)
    # A check has no use for it, and would spend a tenth of its time on loading it.
    from neutron_migrate.project.formatter import tidied

    final = tidied({file: outcome.new for file, outcome in outcomes.items() if outcome.new})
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
    stars = Stars(index)
    has_spy = any(traits[file].spies_on_quantization for file in given)
    exports = has_spy and any(index.containing([*api.SUCCESSORS, api.RECIPES]))
    return {
        file: replace(
            options,
            imported_elsewhere=traits[file].binds & imported[file],
            patched_elsewhere=traits[file].binds & patched[file],
            mocked_elsewhere=traits[file].uses & mocked,
            rebound_by_stars=stars.rebound(file, traits[file].binds),
            passes_star_on=traits[file].stars_old_module and stars.lends_unspelled_names(file),
            exports_elsewhere=exports and traits[file].spies_on_quantization,
        )
        for file, options in given.items()
    }


def _with_names_taken(given: _Plans, stars: Stars) -> dict[File, Options]:
    """Only the files that need other names."""
    taken = {file: stars.names_taken(file) for file in given}
    return {file: replace(given[file], names_taken=names) for file, names in taken.items() if names}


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
