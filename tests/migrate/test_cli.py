import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from migrate.helpers import AFTER, BEFORE, EDGE, IMPORT_EDGE, LOWER, OLD, write
from neutron_migrate import __version__
from neutron_migrate.cli import main
from neutron_migrate.project.files import SIZE_LIMIT
from neutron_migrate.project.jobs import WorkerDied

VALUE = f"{IMPORT_EDGE}\ng = {EDGE}\n"
NOTEBOOK = json.dumps({"cells": [{"cell_type": "code", "source": VALUE}]})


pytestmark = pytest.mark.usefixtures("repository")


def migrated() -> set[str]:
    return {p.as_posix() for p in Path().rglob("*") if p.is_file() and p.read_text() == AFTER}


def feed(monkeypatch, text: str) -> None:
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.py", "missing.py"], "no such file or folder: missing.py"),
        (["a.py", "-"], "- cannot be combined"),
        (["a.py", "--from-version", "0.6"], "invalid choice"),
        (["a.py", "--exclude", "a\\"], "--exclude"),
        (["a.py", "--from", "1.2"], "invalid choice"),
        (["a.py", "--from", "executorch-recipes", "--to", "legacy"], "excludes --to legacy"),
    ],
)
def test_a_wrong_call_does_nothing(arguments, cause, capsys):
    write("a.py")
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert cause in capsys.readouterr().err
    assert migrated() == set()


def test_check_then_write_then_nothing_to_do(capsys):
    write("a.py", f"{IMPORT_EDGE}\n{EDGE}(m, s)\n")
    write("b.py", "x = (")
    assert main(["--check", "."]) == 1
    assert capsys.readouterr().out.startswith("a.py:1:1: NM002 ")
    assert migrated() == set()

    assert main(["."]) == 0
    out, err = capsys.readouterr()
    note, bytes_note, summary = err.splitlines()
    assert bytes_note.startswith("note: NM003 recipes repair")
    assert note.startswith("note: NM001 1 call calibrates on random noise.")
    assert (out, summary) == ("", "1 of 2 files changed, 1 of 1 call rewritten.")
    assert "(s, random_calibration=True)" in Path("a.py").read_text()
    assert main(["--check", "."]) == 0


def test_diff(capsys):
    write("a.py", BEFORE.rstrip())
    assert main(["--diff", "a.py"]) == 1
    old, new = (text.replace("\n", f"\n{sign}", 1) for text, sign in ((BEFORE, "-"), (AFTER, "+")))
    no_newline = "\\ No newline at end of file\n"
    expected = f"--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n-{old}{no_newline}+{new}{no_newline}"
    assert capsys.readouterr().out == expected
    assert Path("a.py").read_text() == BEFORE.rstrip()


def test_text_diagnostics(capsys):
    write("a\n.py", VALUE)
    write("b.ipynb", NOTEBOOK)
    assert main(["."]) == 1
    rest = (
        f"NM102 `{EDGE}` is used as a value. Call it directly, in a def or a lambda, and run again."
    )
    assert capsys.readouterr().out == f"a\\n.py:2:5: {rest}\nb.ipynb:cell 1:2:5: {rest}\n"


def test_github_annotations_keep_names_as_text(capsys):
    write("a,b::%\n.py", VALUE)
    write("b.ipynb", NOTEBOOK)
    write("c.py", f"{BEFORE}(")
    assert main(["--format", "github", "."]) == 2
    first, second, third = capsys.readouterr().out.splitlines()
    assert first.startswith("::warning file=a%2Cb%3A%3A%25%0A.py,line=2,col=5,title=NM102::`")
    assert second.startswith("::warning file=b.ipynb,title=NM102::cell 1, line 2: `")
    assert third.startswith("::error file=c.py,line=3,")


def test_json(capsys):
    write("a.py", f"{BEFORE}{EDGE}(*a)\n")
    assert main(["--format", "json", "--diff", "."]) == 1
    report = json.loads(capsys.readouterr().out)
    assert f"+{LOWER}\n" in report.pop("diffs")["a.py"]
    assert [note["code"] for note in report.pop("notes")] == ["NM003"]
    assert report == {
        "version": 1,
        "written": False,
        "changed": ["a.py"],
        "diagnostics": [
            {
                "path": "a.py",
                "cell": None,
                "line": 3,
                "column": 1,
                "code": "NM101",
                "message": f"`*` or `**` hides arguments of `{EDGE}`",
                "remedy": "Spell the arguments out and run again.",
            }
        ],
        "summary": {
            "files_scanned": 1,
            "files_changed": 1,
            "files_failed": 0,
            "calls_found": 2,
            "calls_rewritten": 1,
            "random_calibrations": 0,
            "opted_out": 0,
        },
    }


@pytest.mark.parametrize(
    ("arguments", "text", "status", "out"),
    [
        ([], BEFORE, 0, AFTER),
        ([], "x = (", 0, "x = ("),
        ([], f"{BEFORE}(", 2, f"{BEFORE}("),
        (
            ["--to", "legacy", "--from-version", "1.5.1"],
            VALUE,
            0,
            VALUE.replace(OLD, "neutron_legacy"),
        ),
        (["--stdin-filename", "a.md"], f"```py\n{BEFORE}```", 0, f"```py\n{AFTER}```"),
        (["--check"], AFTER, 0, ""),
    ],
)
def test_standard_input(arguments, text, status, out, monkeypatch, capsys):
    feed(monkeypatch, text)
    assert main([*arguments, "-"]) == status
    assert capsys.readouterr().out == out


def test_ignored_files_and_environments_are_skipped():
    write(".gitignore", "build/\n*_gen.py\nbad\\\n")
    write("src/.gitignore", "!kept_gen.py\n/top.py\n")
    write("env/pyvenv.cfg", "")
    write("src/nested/.git", "")
    wanted = {"src/a.py", "src/kept_gen.py", "src/deep/top.py", "src/nested/b_gen.py"}
    for path in (
        *wanted,
        "build/a.py",
        "src/b_gen.py",
        "src/top.py",
        "env/a.py",
        ".tox/a.py",
        "a.txt",
    ):
        write(path)
    main(["src"])
    assert migrated() == wanted
    main(["."])
    assert migrated() == wanted
    main(["build", "a.txt"])
    assert migrated() == {*wanted, "build/a.py", "a.txt"}


def test_exclude(tmp_path):
    for path in ("a.py", "b.py", "src/old/c.py", "src/vendor/d.py", "src/e.py"):
        write(path)
    excludes = ["--exclude=b.py", "--exclude=src/old", "--exclude=/vendor/"]
    main([*excludes, "a.py", str(tmp_path / "b.py"), "src"])
    assert migrated() == {"a.py", "src/e.py"}


def test_modes_and_links_are_kept(capsys):
    write("real/a.py").chmod(0o751)
    Path("link.py").symlink_to("real/a.py")
    Path("loop").symlink_to(".")
    assert main([".", "link.py"]) == 0
    assert "1 of 1 file changed" in capsys.readouterr().err
    assert Path("link.py").is_symlink()
    assert Path("real/a.py").stat().st_mode & 0o777 == 0o751
    assert Path("real/a.py").read_text() == AFTER


def test_bad_files_do_not_stop_the_rest(capsys):
    write("a.py", f"{BEFORE}(")
    os.truncate(write("b.py"), SIZE_LIMIT + 1)
    Path("c.py").symlink_to("nowhere")
    os.mkfifo("d.py")
    write("e.py")
    assert main(["a.py", "b.py", "c.py", "d.py", "e.py"]) == 2
    codes = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert codes == ["NM902", "NM903", "NM901", "NM901"]
    assert migrated() == {"e.py"}


def test_standard_input_has_the_same_limit(monkeypatch, capsys):
    feed(monkeypatch, " " * (SIZE_LIMIT + 1))
    assert main(["-"]) == 2
    assert "NM903 the file is over the limit of 10 MB" in capsys.readouterr().err


def raiser(error: BaseException):
    def fail(*_):
        raise error

    return fail


def test_a_folder_that_cannot_be_listed(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", raiser(PermissionError()))
        assert main(["."]) == 2
    assert capsys.readouterr().out.startswith(".:1:1: NM901 ")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "NM904 cannot write: No space left"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (WorkerDied(), 2, "A worker process died"),
    ],
)
def test_a_failed_write_loses_nothing(error, status, message, monkeypatch, capsys):
    write("src/a.py")
    monkeypatch.setattr(os, "fsync", raiser(error))
    assert main(["src"]) == status
    assert message in "".join(capsys.readouterr())
    assert {path.name: path.read_text() for path in Path("src").iterdir()} == {"a.py": BEFORE}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_request_to_stop_leaves_no_temporary_file(name):
    write("src/a.py")
    script = (
        "import os, signal, sys, neutron_migrate.cli as c\n"
        f"signal.signal(signal.{name}, signal.SIG_DFL)\n"
        f"os.fsync = lambda _: signal.raise_signal(signal.{name})\n"
        "sys.exit(c.main(['src']))"
    )
    assert python("-c", script).returncode == 128 + getattr(signal, name)
    assert {path.name: path.read_text() for path in Path("src").iterdir()} == {"a.py": BEFORE}


def test_keep_old_bytes_replaces_the_closing_note(report):
    write("a.py")
    write("b.py")
    assert report("--check", ".")["remarks"].count((None, "NM003")) == 1
    assert (None, "NM003") not in report("--check", "--to=legacy", ".")["remarks"]
    assert (None, "NM003") not in report("--keep-old-bytes", ".")["remarks"]
    assert "NeutronRecipeConfig(s, ..., keep_old_bytes=True)" in Path("b.py").read_text()


@pytest.mark.parametrize("given", [".", "link.py", "folder", "folder/a.py"])
def test_nothing_outside_the_project_is_written_through_a_link(given, report, tmp_path_factory):
    outside = write(tmp_path_factory.mktemp("outside") / "a.py")
    Path("link.py").symlink_to(outside)
    Path("folder").symlink_to(outside.parent)
    result = report(given)
    assert outside.read_text() == BEFORE
    assert (result["status"], [code for _, code in result["problems"]]) == (1, ["NM211"])
    assert report(str(outside))["status"] == 0
    assert outside.read_text() == AFTER


def test_a_project_may_itself_be_reached_by_a_link(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("real") / "a.py")
    link = tmp_path_factory.mktemp("home") / "project"
    link.symlink_to(file.parent)
    assert main([str(link)]) == 0
    assert file.read_text() == AFTER


def test_helpers_that_are_at_home_leave_other_uses_to_be_found(report):
    write(
        "a.py",
        f"from neutron_legacy import to_edge_program\n{BEFORE.replace(OLD, 'neutron_legacy')}",
    )
    write("b.py", "from neutron_legacy import to_edge_program, ModelInputSpec\n")
    assert report(".")["changed"] == ["a.py", "b.py"]


def test_a_note_has_a_place_and_leaves_the_status_alone(capsys):
    write("CHANGES.md", f"# 2.0\nWe left {OLD}.\n")
    assert main(["."]) == 0
    assert capsys.readouterr().out.startswith("CHANGES.md:2:39: NM008 ")
    assert main(["--format=github", "."]) == 0
    assert capsys.readouterr().out.startswith("::notice file=CHANGES.md,line=2,")


def test_an_edit_made_meanwhile_is_not_overwritten(monkeypatch):
    file = write("a.py")
    monkeypatch.setattr(os, "fsync", lambda _: file.write_text("edited"))
    assert main(["a.py"]) == 2
    assert file.read_text() == "edited"


def test_progress_is_shown_on_a_terminal(monkeypatch, capsys):
    write("a.py")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["."])
    assert "Migrating 1/1\r" in capsys.readouterr().err


def python(*arguments: str, **options) -> subprocess.CompletedProcess[str]:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *arguments], text=True, check=False, **options)


def test_version():
    assert python("-m", "neutron_migrate", "--version").stdout == f"neutron-migrate {__version__}\n"


def test_enough_work_for_several_processes():
    padding = f"# {'x' * 100_000}\n"
    files = [write(f"{number}.py", BEFORE + padding) for number in range(6)]
    assert python("-m", "neutron_migrate", ".").returncode == 0
    assert all(file.read_text() == AFTER + padding for file in files)


@pytest.mark.parametrize(
    ("text", "flags", "loads_libcst"),
    [(AFTER, [], False), (BEFORE, ["--check"], False), (BEFORE, [], True)],
)
def test_only_what_is_needed_is_imported(text, flags, loads_libcst):
    write("a.py", text)
    script = f"import sys, neutron_migrate.cli as c; c.main({[*flags, '.']}); print(*sys.modules)"
    modules = set(python("-c", script).stdout.split())
    assert ("libcst" in modules) == loads_libcst
    assert not modules & {"torch", "executorch", "neutron_recipes", "neutron_legacy"}


def test_a_reader_that_leaves_early():
    write("a.py")
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "neutron_migrate", "--diff", ".", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


def test_as_a_libcst_codemod():
    write(".libcst.codemod.yaml", "modules: [neutron_migrate]\nformatter: []\n")
    odd = "try: pass\nexcept OSError : pass\n"
    files = [write("src/a.py"), write("src/b.py", VALUE), write("src/c.py", odd)]
    command = ("codemod", "codemod.MigrateCommand", "--no-format", "--jobs=1", "src")
    result = python("-m", "libcst.tool", *command)
    assert result.returncode == 0, result.stderr
    assert "b.py:2:5: NM102" in result.stderr
    assert [f.read_text() for f in files] == [AFTER, VALUE.replace(OLD, "neutron_legacy"), odd]
