"""An export leaves the process, and the working directory, as it found them."""

import logging
import multiprocessing
import os
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from neutron_recipes import (
    CompilerError,
    NeutronRecipeConfig,
    SdkError,
    export_model,
    handle_kernel_selection,
)
from support import HAS_REAL_SDK, models
from support.models import IMAGE, VECTOR, build, samples
from support.programs import PTQ, lower, python_command, python_environment, standard_export

DATA = samples(VECTOR)
MERGED = Path("_kernel_selection.c")
needs_double = pytest.mark.skipif(HAS_REAL_SDK, reason="relies on what the double does")


def export_bytes(model):
    config = NeutronRecipeConfig(VECTOR, calibration_data=DATA)
    return export_model(model, PTQ, config).get_pte_buffer()


def test_the_random_stream_goes_on():
    model = models.linear()
    torch.manual_seed(123)
    state = torch.get_rng_state()
    standard_export(model, DATA, PTQ, VECTOR)
    assert torch.equal(torch.get_rng_state(), state)


def test_no_handlers_or_filters_are_left(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])

    def snapshot():
        loggers = (logging.root, multiprocessing.get_logger())
        return [(list(each.handlers), list(each.filters), each.level) for each in loggers]

    before = snapshot(), list(warnings.filters)
    export_bytes(models.linear())
    assert (snapshot(), list(warnings.filters)) == before


def test_threads_all_succeed():
    copies = [build(models.linear) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(export_bytes, copies))) == 1


@needs_double
def test_a_compiler_crash_names_the_partition_and_spoils_nothing(monkeypatch, tmp_path):
    expected = export_bytes(build(models.linear))
    with monkeypatch.context() as patch:
        patch.setenv("SDK_DOUBLE_CRASH", "1")
        message = r"(?s)partition tag\d+ of method 'forward' .*addmm.*operators_not_to_delegate"
        with pytest.raises(CompilerError, match=message):
            lower(models.linear(), PTQ, VECTOR, dump_kernel_selection_code=True)
    assert Path.cwd() == tmp_path
    assert os.listdir() == []
    assert export_bytes(build(models.linear)) == expected


@needs_double
def test_kernel_selection_merges_every_partition_and_only_those():
    mine = ("my_kernel_selection.c", "_kernel_selection_tag1.c")
    for name in mine:
        Path(name).write_text("mine\n")
    methods = {"a": models.two_partitions(), "b": models.conv()}
    lower(methods, PTQ, IMAGE, dump_kernel_selection_code=True, intermediates_dir="files")
    assert set(os.listdir()) == {*mine, MERGED.name, "files"}
    assert all(Path(name).read_text() == "mine\n" for name in mine)
    assert [line[:2] for line in MERGED.read_text().splitlines()] == ["//"] * 3


@needs_double
def test_a_later_export_keeps_the_earlier_kernels_and_debug_logging_keeps_the_parts(caplog):
    model = build(models.linear)
    for _ in range(2):
        lower(
            model, PTQ, VECTOR, dump_kernel_selection_code=True, calibration_data=torch.ones(VECTOR)
        )
    [first] = MERGED.read_text().splitlines()
    assert "earlier exports" not in caplog.text
    os.utime(MERGED, (0, 0))
    caplog.set_level(logging.DEBUG)
    lower(models.linear(), PTQ, VECTOR, dump_kernel_selection_code=True)
    (part,) = Path().glob("_kernel_selection_tag*.c")
    assert MERGED.read_text().splitlines() == sorted([first, part.read_text().strip()])
    assert "also keeps the kernels of earlier exports" in caplog.text


@needs_double
def test_what_another_process_wrote_meanwhile_is_kept():
    def other_process_finishes(graph):
        MERGED.write_text("theirs\n")

    options = {"dump_kernel_selection_code": True, "post_prepare_passes": other_process_finishes}
    lower(models.linear(), PTQ, VECTOR, **options)
    assert len(MERGED.read_text().splitlines()) == 2
    assert "theirs" in MERGED.read_text()


@needs_double
@pytest.mark.slow
def test_two_processes_in_one_folder():
    code = """
        import sys, torch, neutron_recipes as nr
        print(flush=True), sys.stdin.read()
        config = nr.NeutronRecipeConfig(
            (1, 16), dump_kernel_selection_code=True, random_calibration=True
        )
        nr.lower_model(torch.nn.Linear(16, 8), nr.NXPRecipeType.INT8_PTQ_NEUTRON, config)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": python_environment()}
    processes = [subprocess.Popen(python_command(code), **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0]
    assert os.listdir() == [MERGED.name]
    assert len(MERGED.read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("model", "compiler", "message"),
    [(models.no_op, "sdk", "No partition was compiled"), (models.conv, "host", "writes nothing")],
)
def test_kernel_selection_with_nothing_to_write(caplog, model, compiler, message):
    lower(model(), PTQ, IMAGE, dump_kernel_selection_code=True, compiler=compiler)
    assert os.listdir() == []
    assert message in caplog.text


@needs_double
def test_handle_kernel_selection_takes_the_compilers_files_only():
    with pytest.raises(SdkError, match="no _kernel_selection_tag"):
        handle_kernel_selection()
    for name in ("_kernel_selection_tag1.c", "_kernel_selection_tag2.c", "my_kernel_selection.c"):
        Path(name).write_text(f"{name}\n")
    handle_kernel_selection("net")
    assert set(os.listdir()) == {"net_kernel_selection.c", "my_kernel_selection.c"}
    assert Path("net_kernel_selection.c").read_text().count("_tag") == 2
