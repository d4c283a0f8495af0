"""Every byte outside the rewritten code is kept."""

import codecs

import pytest

from migrate.helpers import (
    AFTER,
    BEFORE,
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    LOWER,
    PTQ,
    assert_migrates,
    assert_unchanged,
    migrate,
)

LONG_BEFORE = f"{IMPORT_EDGE}\n# é\nexported = {EDGE}(m, s, ...).exported_program()"
LONG_AFTER = (
    f"{IMPORT_LOWER}\n# é\nexported = lower_model(\n"
    f"    m, {PTQ}, NeutronRecipeConfig(s, ...)\n).exported_program()"
)


@pytest.mark.parametrize(
    ("data", "code", "line"),
    [
        (f"{BEFORE}def (:\n".encode(), "NM902", 3),
        (BEFORE.encode() + b"\0", "NM902", None),
        (BEFORE.encode() + b"# \xe9\n", "NM901", 3),
        (b"# coding: klingon\n" + BEFORE.encode(), "NM901", 1),
        (f"{BEFORE}x = {'-' * 100_000}1\n".encode(), "NM902", None),
    ],
    ids=["syntax", "nul", "undeclared", "unknown-encoding", "too-deep-for-python"],
)
def test_a_file_that_python_rejects(data, code, line):
    findings = assert_unchanged(data, code)
    assert line in (None, findings.diagnostics[0].line)


def test_output_that_does_not_parse_is_discarded(monkeypatch):
    monkeypatch.setattr("neutron_migrate.text.directives.render", lambda *_: "(")
    assert_unchanged(BEFORE, "NM905")


def test_a_crash_is_a_failure_of_that_file(monkeypatch):
    monkeypatch.delattr("neutron_migrate.rewrite.editing.to_recipe")
    assert_unchanged(BEFORE, "NM905")


@pytest.mark.parametrize(
    "other",
    [
        "try: pass\nexcept OSError : pass\n",
        "\f\ndef f():\n\f    pass\n",
        "(x): int = 1\n",
        "x = '\\d \u2028 \x85'  \t\r\ny = 1\n",
        "x = " + " + ".join(["a"] * 600) + "\n",
        "x = (" + " 'a'" * 600 + ")\n",
        "if a: pass\n" + "elif a: pass\n" * 400,
    ],
    ids=["space", "form-feed", "annotation", "odd-characters", "sum", "strings", "elif"],
)
def test_code_that_libcst_fails_on_or_respells(other):
    assert_migrates(other + BEFORE + other, other + AFTER + other)


def test_a_long_chain_inside_an_argument():
    chain = " + ".join(["a"] * 600)
    result, _ = migrate(f"{IMPORT_EDGE}\n{EDGE}(m, {chain})\n")
    assert f"        {chain},\n        random_calibration=True,\n    ),\n)\n".encode() in result


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (b"# coding: latin-1 \xe9\n", "latin-1"),
    ],
)
def test_line_ends_marks_and_encodings(newline, ending, start, encoding):
    before, after = (
        start + (text + ending).replace("\n", newline).encode(encoding)
        for text in (LONG_BEFORE, LONG_AFTER)
    )
    assert_migrates(before, after)


def test_characters_with_two_spellings():
    rare, usual = b"\x87\x90", b"\x81\xe0"
    assert rare.decode("cp932") == usual.decode("cp932")
    template = b"# coding: cp932\n# %b %b\n%%b\n%%b  # %b\n" % (rare, usual, rare)
    assert_migrates(
        template % (IMPORT_EDGE.encode(), f"{EDGE}(m, s, ...)".encode()),
        template % (IMPORT_LOWER.encode(), LOWER.encode()),
    )
