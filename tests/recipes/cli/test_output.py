"""What reaches the terminal."""

import dataclasses
import io
import logging
import sys
import warnings
from argparse import Namespace

import pytest

from neutron_export.checks import require_npu
from neutron_export.console import Console
from neutron_export.summary import summarize
from neutron_recipes import CpuOperator, CpuReason, Explanation, HostProgramWarning, Report
from neutron_recipes.findings import Finding, Findings
from neutron_recipes.outputs.report import MethodReport, PteFile

ARGUMENTS = Namespace(
    explain=False,
    recipe="int8-ptq-neutron",
    report=[],
    output="out.pte",
    etrecord=None,
    firmware=None,
    save_config=None,
)


@pytest.mark.parametrize("verbose", [False, True])
def test_only_the_libraries_noise_is_behind_verbose(capsys, recwarn, verbose):
    console, handlers = Console(verbose=verbose), list(logging.root.handlers)
    with console.working():
        logging.warning("from ExecuTorch")
        for _ in range(2):
            logging.getLogger("neutron_recipes.anything").warning("from us")
        logging.getLogger("training").warning("from the user")
        warnings.warn("from torch", FutureWarning, stacklevel=1)
        exec("print('printed by torch')", {"__name__": "torch.fx"})
        print("printed")
    out, err = capsys.readouterr()
    assert out == ""
    assert {"warning: from us", "warning: from the user", "printed"} <= set(err.splitlines())
    assert ("printed by torch" in err) == verbose
    assert err.count("from us") == 1
    assert ("from ExecuTorch" in err) == bool(recwarn) == verbose
    assert logging.root.handlers == handlers


@pytest.mark.parametrize("verbose", [False, True])
def test_what_torch_logs_on_import_is_behind_verbose(caplog, verbose):
    with Console(verbose=verbose).importing():
        logging.warning("while importing")
    logging.warning("afterwards")
    assert caplog.messages == ["while importing"] * verbose + ["afterwards"]


def test_our_own_python_warnings_are_shown(capsys):
    with Console(verbose=False).working():
        warnings.warn("no SDK", HostProgramWarning, stacklevel=1)
    assert capsys.readouterr().err == "warning: no SDK\n"


def test_names_neither_steer_the_terminal_nor_fail_to_encode(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\n")
    monkeypatch.setattr(sys, "stdout", stream)
    Console(verbose=False).result("\x1b[2Jschicht_\xfc")
    assert stream.buffer.getvalue() == b"\\x1b[2Jschicht_\\xfc\n"


def explanation_with(*cpu_operators):
    return Explanation("forward", (), (), (), (), cpu_operators)


def test_the_summary_stays_short_and_shows_refused_arguments():
    refused = CpuOperator(
        *("op0", "aten.mean.dim", None, "pool", None, "dim=[0]", None, ()),
        *(CpuReason.UNSUPPORTED, "", None),
    )
    layers = (dataclasses.replace(refused, id=f"op{n}", module=f"pool{n}") for n in range(50))
    methods = {"forward": MethodReport(None, explanation_with(*layers), None)}
    report = Report("", "", {}, {}, None, PteFile(1, ""), methods)
    summary = summarize(report, ARGUMENTS, is_written=True)
    assert summary.count("aten.mean.dim in pool") == summary.count("dim=[0]") == 8
    assert "and 42 more" in summary


@pytest.mark.parametrize("explain", [False, True])
def test_the_summary_lists_each_finding_once(explain):
    findings = (Finding("a", "", "Repaired this.", True), Finding("b", "", "Mind that.", False))
    explanation = dataclasses.replace(explanation_with(), findings=findings)
    methods = {"forward": MethodReport(None, explanation, None)}
    report = Report("", "", {}, {}, None, PteFile(1, ""), methods)
    summary = summarize(report, ARGUMENTS, is_written=True)
    assert summary.count("Repaired this.") == summary.count("Warning: Mind that.") == 1


def test_on_one_stream_findings_wait_for_the_summary_or_an_error(monkeypatch):
    with open("screen", "w+") as screen:
        monkeypatch.setattr(sys, "stdout", screen)
        monkeypatch.setattr(sys, "stderr", screen)
        console = Console(verbose=False)
        with console.working():
            Findings("forward", keep_old_bytes=False, has_own_quantizer=False).warn("a", "Mind.")
        assert screen.tell() == 0
        console.error("failed")
        screen.seek(0)
        assert screen.read().count("Mind.") == 1


def test_a_program_with_no_operator_is_not_on_the_npu():
    assert not require_npu(explanation_with()).passed
