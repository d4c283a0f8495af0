"""Files appear together or not at all."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from neutron_recipes import WriteError
from neutron_recipes.writing import replacing, together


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


def test_sigterm_while_writing_ends_the_process_and_leaves_no_draft():
    assert exit_code_of(lambda: write_three(terminate)) == -signal.SIGTERM
    assert contents() == {"a": "old"}


def test_sigterm_between_the_renames_waits_for_the_last(monkeypatch):
    before_the_rename_to("b", terminate, monkeypatch)
    assert exit_code_of(write_three) == -signal.SIGTERM
    assert contents() == dict.fromkeys("abc", "new")
