"""One export, from checked arguments to written files."""

import dataclasses
from argparse import Namespace
from typing import NamedTuple

import torch
from executorch.export import ExportSession
from torch import nn
from torch.export import ExportedProgram

from neutron_export import checks
from neutron_export.console import Console
from neutron_export.data import data_options, open_data, read_through, verification_path
from neutron_export.model import load_model
from neutron_export.options import make_config, other_recipes, with_progress
from neutron_export.summary import poor_accuracy, summarize
from neutron_recipes import (
    MissingExtraError,
    NXPRecipeType,
    Verification,
    create_report,
    export_model,
    verify,
)
from neutron_recipes.inspection.litert import import_litert
from neutron_recipes.inspection.metrics import POOR_SQNR_DB
from neutron_recipes.writing import replacing, together


class Outcome(NamedTuple):
    passed: bool
    summary: str


def run(arguments: Namespace, console: Console) -> Outcome:
    recipe_type = NXPRecipeType[arguments.recipe.upper().replace("-", "_")]
    console.stage(f"Loading {arguments.model}")
    torch.manual_seed(arguments.seed)
    model, specs = load_model(arguments)
    config = make_config(arguments, specs)
    if arguments.train_fn and arguments.calibration:
        console.warn("--train-fn sets the ranges, so --calibration serves to verify only.")
    if _must_verify(arguments) and recipe_type.delegates:
        import_litert()
    data_lines = read_through(arguments, model, config)

    console.stage("Capturing")
    session = export_model(
        model, recipe_type, with_progress(config, console), combine_with=other_recipes(arguments)
    )
    verification = _verify(arguments, console, session, model)
    report = create_report(
        session, recipe_type, config, verification=verification, title=str(arguments.model)
    )
    results = []
    if arguments.require_npu:
        results.append(checks.require_npu(report.methods["forward"].explanation))
    if arguments.min_sqnr is not None:
        assert verification is not None
        results.append(checks.min_sqnr(verification, arguments.min_sqnr))
    report = dataclasses.replace(
        report, options=report.options | _own_options(arguments), checks=tuple(results)
    )

    passed = all(result.passed for result in results)
    with together():
        for path in arguments.report:
            report.write(path)
        if passed:
            _write_program(arguments, session)
    return Outcome(
        passed, "\n".join([*data_lines, summarize(report, arguments, is_written=passed)])
    )


def _must_verify(arguments: Namespace) -> bool:
    return arguments.min_sqnr is not None or arguments.verify_data is not None


def _verify(
    arguments: Namespace,
    console: Console,
    session: ExportSession,
    model: nn.Module | ExportedProgram,
) -> Verification | None:
    samples = open_data(verification_path(arguments), arguments)
    if samples is None:
        return None
    console.stage("Verifying")
    try:
        verification = verify(session, model, samples)
    # A check that nobody asked for must not need an extra.
    except MissingExtraError as error:
        if _must_verify(arguments):
            raise
        console.warn(f"The accuracy was not checked. {error}")
        return None
    if verification.sqnr_db < POOR_SQNR_DB:
        console.warn(poor_accuracy(verification))
    return verification


def _own_options(arguments: Namespace) -> dict[str, object]:
    """What decides the result and is not in the config."""
    named = ("model", "weights", "weights_key", "verify_data")
    return {
        **{name: (value := getattr(arguments, name)) and str(value) for name in named},
        "data_options": {
            name: str(value) if name == "preprocess" else value
            for name, value in data_options(arguments).items()
        },
        "seed": arguments.seed,
        "xnnpack": arguments.xnnpack,
    }


def _write_program(arguments: Namespace, session: ExportSession) -> None:
    if arguments.etrecord:
        with replacing(arguments.etrecord) as draft:
            session.get_etrecord().save(str(draft))
    with replacing(arguments.output) as draft:
        draft.write_bytes(session.get_pte_buffer())
