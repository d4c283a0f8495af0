"""Files appear together or not at all."""

import fcntl
import multiprocessing
import os
import signal
import stat
import threading
from pathlib import Path

import pytest
import torch
from executorch.export import ExportSession

from neutron_recipes import NeutronRecipeConfig, WriteError, export_model
from neutron_recipes.writing import filling, replacing, together, updating
from support.programs import PTQ_CPU


def write_three(during=lambda: None):
    with together():
        for name in "abc":
            with replacing(name) as draft:
                draft.write_text("new")
                during()


def contents():
    return {name: Path(name).read_text() for name in os.listdir()}


@pytest.fixture(autouse=True)
def old_file(clean_surroundings):
    Path("a").write_text("old")


def before_the_rename_to(name, action, monkeypatch):
    replace = Path.replace

    def replace_after_action(source, target):
        if Path(target).name == name:
            action()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_after_action)


def exit_code_of(function):
    def with_the_default_handler():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        function()

    process = multiprocessing.get_context("fork").Process(target=with_the_default_handler)
    process.start()
    process.join()
    return process.exitcode


def terminate():
    signal.raise_signal(signal.SIGTERM)


def test_nothing_changes_before_the_end():
    seen = []
    write_three(lambda: seen.append(Path("a").read_text()))
    assert seen == ["old"] * 3
    assert contents() == dict.fromkeys("abc", "new")


def test_a_failed_rename_undoes_the_earlier_ones(monkeypatch):
    before_the_rename_to("c", lambda: os.stat("missing"), monkeypatch)
    with pytest.raises(WriteError, match="Cannot write c"):
        write_three()
    assert contents() == {"a": "old"}


def test_a_failed_run_leaves_no_folder_that_it_made():
    def write(name):
        with together():
            with filling("kept/new/firmware") as folder, replacing(folder / "h") as draft:
                draft.write_text("new")
            with replacing(name) as draft:
                draft.write_text("new")

    Path("kept").mkdir()
    with pytest.raises(WriteError, match="missing/b"):
        write("missing/b")
    assert os.listdir("kept") == []
    write("b")
    assert Path("kept/new/firmware/h").read_text() == "new"


def test_sigterm_while_writing_ends_the_process_and_leaves_no_draft():
    assert exit_code_of(lambda: write_three(terminate)) == -signal.SIGTERM
    assert contents() == {"a": "old"}


def test_sigterm_between_the_renames_waits_for_the_last(monkeypatch):
    before_the_rename_to("b", terminate, monkeypatch)
    assert exit_code_of(write_three) == -signal.SIGTERM
    assert contents() == dict.fromkeys("abc", "new")


def test_save_to_pte_writes_by_rename_and_raises(monkeypatch):
    config = NeutronRecipeConfig((1, 4), calibration_data=torch.rand(2, 4))
    session = export_model(torch.nn.Linear(4, 4), PTQ_CPU, config)
    assert isinstance(session, ExportSession)
    session.save_to_pte("model.v1")
    session.save_to_pte(Path("other.pte"))
    saved = session.get_pte_buffer()
    assert Path("model.v1.pte").read_bytes() == Path("other.pte").read_bytes() == saved
    with pytest.raises(WriteError, match=r"missing/model\.pte"):
        session.save_to_pte("missing/model")

    def fill_the_disk(file):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(session.get_executorch_program_manager(), "write_to_file", fill_the_disk)
    with pytest.raises(WriteError, match="No space left"):
        session.save_to_pte("other")
    assert Path("other.pte").read_bytes() == saved
    assert sorted(os.listdir()) == ["a", "model.v1.pte", "other.pte"]


@pytest.mark.parametrize("locks_folders", [True, False])
def test_two_writers_take_turns(monkeypatch, locks_folders):
    def write(text):
        with together():
            for name in "ab":
                with replacing(name) as draft:
                    draft.write_text(text)
            updating("c", lambda old: (old or b"") + text.encode())

    second, rename = threading.Thread(target=write, args=["2"]), Path.replace

    def rename_and_let_the_second_try(source, target):
        rename(source, target)
        if second.ident is None:
            second.start()
            second.join(0.3)

    monkeypatch.setattr(Path, "replace", rename_and_let_the_second_try)
    if not locks_folders:
        monkeypatch.setattr("fcntl.flock", refusing_folders)
    Path("c").unlink(missing_ok=True)
    write("1")
    second.join()
    assert contents() == {"a": "2", "b": "2", "c": "12"}


def refusing_folders(descriptor, operation, flock=fcntl.flock):
    """As NFS does."""
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        raise OSError(9, "Bad file descriptor")
    flock(descriptor, operation)
